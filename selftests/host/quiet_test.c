// SPDX-License-Identifier: GPL-2.0
// CPUs that are set aside must not be interrupted. Needs a host with isolcpus=2 and three CPUs.
#include "../lib/test.h"

// Runs a guest on `cpu` under a full trace, with uevents. Leaves in `output` the CPU of each call
// that only the recorder's interrupts make.
static void count_interruptions(struct scene* in, int cpu, const char* scheduler) {
    // Looking the names up takes the emulator long, and the filter stays for the next scene.
    if (run("grep kvmpt_flush /sys/kernel/tracing/set_ftrace_filter"))
        must(
            "echo kvmpt_flush __perf_event_read event_function "
            ">/sys/kernel/tracing/set_ftrace_filter");
    move_to_cpu(0, 0);
    start_recorder(in, "--aux-size 64M");
    in->guests = spawn("taskset -c %d %s test-vmm -guest clocked -plant 8 -progress progress", cpu,
                       scheduler);
    advance_guests(in, 1);
    must("echo function >/sys/kernel/tracing/current_tracer");
    for (int i = 0; i < 10; i++) {
        must("echo change >/sys/class/mem/null/uevent");
        wait_for_checkpoints("perf.data/data", 1);
    }
    must("cd /sys/kernel/tracing && cp trace /tmp/calls && echo nop >current_tracer");
    stop_guests(in);
    scene_conclude(in);
    must("grep -v '^#' /tmp/calls | grep -o '\\[00.]' | sort -u | tr -d '\\n'");
}

#define NEEDS_ISOLATED_CPU()                               \
    NEEDS_RIG();                                           \
    if (run("grep -x 2 /sys/devices/system/cpu/isolated")) \
    SKIP(return, "needs scripts/vm --cpus 3 --append isolcpus=2")

SCENE(only_the_cpu_of_an_ordinary_vcpu_is_interrupted) {
    NEEDS_ISOLATED_CPU();
    count_interruptions(here, 1, "");
    EXPECT_STREQ("[001]", output);
}

SCENE(cpu_of_a_real_time_vcpu_is_left_alone) {
    NEEDS_ISOLATED_CPU();
    count_interruptions(here, 1, "chrt -f 1");
    EXPECT_STREQ("", output);
}

SCENE(isolated_cpu_is_left_alone) {
    NEEDS_ISOLATED_CPU();
    count_interruptions(here, 2, "");
    EXPECT_STREQ("", output);
}

TEST_HARNESS_MAIN
