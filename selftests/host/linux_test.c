// SPDX-License-Identifier: GPL-2.0
// Real QEMU, with a Linux guest.
#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>

#include "../lib/qemu.h"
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

// Timed from when it has the CPU. A limit on its CPU time would count its start as well.
static void hog_cpu(int cpu) {
    const uint64_t nanoseconds = 1600000000;
    const pid_t hog = fork();
    if (hog) {
        if (finish(hog, 0)) errx(1, "the neighbour failed");
        return;
    }
    prctl(PR_SET_NAME, "neighbour");
    if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1})) _exit(1);
    move_to_cpu(0, cpu);
    for (const uint64_t end = perf_now() + nanoseconds; perf_now() < end;) continue;
    _exit(0);
}

SCENE(linux_is_caught_only_when_it_stalls) {
    NEEDS_RIG();
    must("mkfifo keys");
    const int keys = open("keys", O_RDWR | O_CLOEXEC);
    const pid_t qemu = spawn(
        "env GUEST_INPUT=keys taskset -c 1 linux-guest 'read key; /busybox echo busy; "
        "while :; do /busybox cat /busybox >/copy; done' >console");
    wait_for_console("the guest is up");
    start_recorder(here, "--vm linux --slower-than 400ms");
    const uint64_t exits = count_of(here->kernel_exits);
    sleep(3);
    // An idle guest has no tick, and can sleep for longer than that.
    WAIT_FOR(count_of(here->kernel_exits) > exits);
    stop_recorder(here, SIGINT);
    EXPECT_TRUE(said("of 1 VM") && said(" 0 caught"));

    dprintf(keys, "\n");
    wait_for_console("busy");
    sleep(2);
    start_recorder(here, "--vm linux --slower-than 400ms");
    sleep(3);
    EXPECT_NE(0, access("perf.data/caught", F_OK));
    hog_cpu(1);
    WAIT_FOR(access("perf.data/caught", F_OK) == 0);
    stop_recorder(here, SIGINT);
    finish(qemu, SIGKILL);
    EXPECT_EQ(0, leaks(here));
    must("rm keys && kvmpt explain --slowest 1");
    EXPECT_TRUE(said("% waiting for a CPU behind neighbour") && said("VM linux:"));
    EXPECT_TRUE(said("kvm_arch_vcpu_ioctl_run") && said("__schedule"));
}

TEST_HARNESS_MAIN
