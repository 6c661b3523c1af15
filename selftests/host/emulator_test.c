// SPDX-License-Identifier: GPL-2.0
// What the other tests take for granted of the emulated host.
#include <sched.h>
#include <signal.h>

#include "../lib/qemu.h"
#include "../lib/test.h"

enum { MAIN_CPU, VCPU_CPU };

// The guest's exits are the clock, since they stop too when the emulator is kept waiting.
// With its interrupts off, the guest has one pending at each entry: see rig/mends.cpp.
ONCE(host_loses_no_timer_interrupt_at_a_vm_entry) {
    if (!is_emulated()) SKIP(return, "needs the emulated host");
    move_to_cpu(0, MAIN_CPU);
    const struct qemu qemu = qemu_start("");
    move_to_cpu(qemu.vcpu, VCPU_CPU);
    fill_pipe(qemu.log);
    guest_do(&qemu, GUEST_LOG);

    const int exits = open_event(tracepoint("kvm/kvm_exit"), qemu.vcpu, -1, -1);
    move_to_cpu(0, VCPU_CPU);
    ASSERT_EQ(0, sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1}));
    uint64_t seen = count_of(exits), most_in_a_nap = 0;
    while (seen < 60000) {
        usleep(300);
        const uint64_t more = count_of(exits) - seen;
        seen += more;
        if (more > most_in_a_nap) most_in_a_nap = more;
    }
    ASSERT_EQ(0, sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0}));
    EXPECT_LT(most_in_a_nap, 10000);
    finish(qemu.pid, SIGKILL);
    must("rm *.in *.out");
}

ONCE(guest_can_touch_a_device_right_after_an_exception) { must("test-vmm -guest trap -rounds 3"); }

TEST_HARNESS_MAIN
