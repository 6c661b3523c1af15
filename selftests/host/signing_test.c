// SPDX-License-Identifier: GPL-2.0
// For a host that enforces module signatures, on which the module is installed but unsigned.
#include <kselftest_harness.h>

#include "../lib/shell.h"

TEST(unsigned_module_gets_the_steps_to_take) {
    if (run("grep Y /sys/module/module/parameters/sig_enforce") || access("/rig", F_OK))
        SKIP(return, "needs the emulated host with signatures enforced");
    must(
        "release=$(uname -r) && rm /lib/modules && mkdir -p /lib/modules/$release &&"
        "cp $RIG_MODULES/kvmpt.ko /lib/modules/$release && depmod 2>/dev/null");
    EXPECT_NE(0, run("modprobe kvmpt"));
    EXPECT_TRUE(said("Key was rejected"));
    EXPECT_EQ(0, run("kvmpt record -o /tmp/unsigned -- test-vmm -rounds 100"));
    EXPECT_TRUE(said("without the module") && said("of 1 VM"));
    EXPECT_TRUE(said("signature") && said("signing") && said("mokutil --import"));
    EXPECT_EQ(1, run("kvmpt doctor"));
    EXPECT_TRUE(said("mokutil --import") && said("The module would"));
}

TEST_HARNESS_MAIN
