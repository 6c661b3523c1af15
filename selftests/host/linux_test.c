// SPDX-License-Identifier: GPL-2.0
// Real QEMU, with a Linux guest.
#include "../lib/test.h"

// selftests/judge compares its calls with stock perf's.
SCENE(linux_guest) {
    NEEDS_RIG();
    must(
        "kvmpt record --aux-size 256M --guest-kernel linux=$RIG_DEPS/kernel-6.1/kallsyms -- "
        "linux-guest");
    EXPECT_TRUE(said("the guest is up") && said("nothing lost"));
    scene_conclude(here);
}

SCENE(real_time_neighbour_stalls_linux) {
    NEEDS_RIG();
    const pid_t qemu = spawn("taskset -c 1 linux-guest 'while :; do :; done' >console");
    for (int tries = 0; run("grep 'the guest is up' console") && tries < 600; tries++) sleep(1);
    must("cp /bin/dash neighbour");
    start_recorder(here, "--vm linux --slower-than 400ms");
    // The kernel kills it after a second on the CPU.
    EXPECT_EQ(128 + SIGKILL,
              run("taskset -c 1 chrt -f 1 ./neighbour -c 'ulimit -t 1; while :; do :; done'"));
    WAIT_FOR(access("perf.data/caught", F_OK) == 0);
    stop_recorder(here, SIGINT);
    finish(qemu, SIGKILL);
    EXPECT_EQ(0, leaks(here));
    must("kvmpt explain --slowest 1");
    EXPECT_TRUE(said("% waiting for a CPU behind neighbour") && said("VM linux:"));
    EXPECT_TRUE(said("kvm_arch_vcpu_ioctl_run") && said("__schedule"));
}

TEST_HARNESS_MAIN
