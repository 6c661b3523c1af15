// SPDX-License-Identifier: GPL-2.0
// Runs on Bochs, with the real kvm_intel. selftests/judge compares the files with each other.
#include "../lib/test.h"

SCENE(vmx_exits) {
    start_recorder(here, "--no-pt --guest-state");
    start_ftrace("kvm:kvm_exit");
    must("test-vmm -guest mixed -rounds 20 -bad-entry -place 0xffffc0de6bd00000");
    save_ftrace();
    scene_conclude(here);
}

SCENE(vmx_secrets) {
    must("kvmpt record --no-pt -- test-vmm -guest mixed -rounds 20 -place 0xffffc0de6bd00000");
    scene_conclude(here);
}

SCENE(vmx_pause_order) {
    must("insmod $RIG_MODULES/rig/stand_in_pmu.ko");
    const int event = open_event(pt_attr(false), -1, 0, -1);
    ASSERT_GE(event, 0);
    start_ftrace("kvm:kvm_entry kvm:kvm_exit kvm:kvm_userspace_exit");
    must("test-vmm -guest mixed -rounds 20 -bad-entry");
    save_ftrace();
    close(event);
}

TEST_HARNESS_MAIN
