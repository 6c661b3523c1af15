// SPDX-License-Identifier: GPL-2.0
// The recorder's own limits. They are slow to reach, and the same on every kernel.
#include "../lib/test.h"

SCENE(more_vcpus_than_labels) {
    NEEDS_RIG();
    start_recorder(here, "--no-pt -z");
    must(
        "for i in $(seq 41); do test-vmm -rounds 1 -vms 25 -vcpus 8 -in-turn -no-irqchip || exit; "
        "done");
    scene_conclude(here);
    EXPECT_EQ(41 * 25 * 8 - 8192, number_after("\"labels\":"));
}

TEST_HARNESS_MAIN
