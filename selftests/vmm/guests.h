// SPDX-License-Identifier: GPL-2.0
// Code that runs inside the guest. It may use only its stack and the RAM it is given.
#ifndef KVMPT_GUESTS_H
#define KVMPT_GUESTS_H

#include <stdbool.h>
#include <stdint.h>

// A write to PORT_ROUND ends one round of a guest's loop. One to PORT_PLANT is a struct step.
enum { PORT_ROUND = 0x10, PORT_DROP_SCRATCH, PORT_PLANT };
enum {
    VECTOR_BREAKPOINT = 3,
    VECTOR_PAGE_FAULT = 14,
    VECTOR_TIMER = 0x20,
    VECTOR_PAGE_READY,
    VECTORS
};
enum {
    ROUNDS_BETWEEN_PLANTS = 20000,
    CPUIDS_PER_ROUND = 1000,
    NAPS_PER_ROUND = 100,
    ROUNDS_A_STEP = 20
};

enum plant {
    SLOW_DEVICE,
    SLOW_FAULT,  // KVM blocks the vCPU, and lets it take its timer's interrupts
    PREEMPTION,
    LONG_INTERRUPT,
    HELD_LOCK,
    FAULT_WITH_IRQS_OFF,  // KVM sleeps in the host's page fault
    ANNOUNCED_FAULT,      // KVM tells the guest, which halts as Linux would
    LATE_WAKE,            // a halt ends while another task has the CPU
    NAP,                  // a halt, and no stall
    PLANTS,
};

struct step {
    uint16_t plant, milliseconds;
};

// What guest_clocked() shares with its VMM and its interrupt handlers. It is at DIARY in RAM.
struct diary {
    // KVM writes these two, and wants them aligned.
    uint32_t page_fault_reason, page_token;
    bool page_has_come, timer_has_fired;
    uint32_t pace;     // of guest_working(), guest_napping() and guest_idle()
    uint32_t tick_ns;  // 0 while the guest wants no ticks
    uint64_t tsc_a_millisecond, own_physical_address;
    struct step steps[256];
    uint32_t gap_count;
    struct {
        uint64_t begin, end;
    } gaps[1024];  // the TSC before and after each time that the guest could not run for a while
};

void guest_io(uint8_t* ram);       // each exit goes to the VMM
void guest_cpuid(uint8_t* ram);    // nearly all stay in the kernel
void guest_mixed(uint8_t* ram);    // I/O, CPUID, MSR, HLT, a page fault and MMIO
void guest_timer(uint8_t* ram);    // writes the TSC deadline, which KVM handles on its fast path
void guest_trap(uint8_t* ram);     // touches a device right after an exception
void guest_halt(uint8_t* ram);     // halts for good after one round
void guest_working(uint8_t* ram);  // as guest_io(), with a loop of `pace` turns between exits
void guest_napping(uint8_t* ram);  // halts for `pace` nanoseconds at a time
void guest_idle(uint8_t* ram);     // one nap a round
void guest_planted(uint8_t* ram);  // asks for the first five plants
void guest_clocked(uint8_t* ram);  // takes the diary's steps, and notes each gap in its time

// These are not called as C functions are.
extern const char on_breakpoint[], on_timer[], on_page_fault[], on_page_ready[];

#endif
