/* SPDX-License-Identifier: GPL-2.0 */
// Code that runs inside the guest. It may use only its stack and the RAM it is given.
#ifndef KVMPT_GUESTS_H
#define KVMPT_GUESTS_H

#include <stdint.h>

// A write to PORT_ROUND ends one round of a guest's loop.
enum { PORT_ROUND = 0x10, PORT_DROP_SCRATCH, PORT_PLANT };
enum plant { SLOW_DEVICE, SLOW_FAULT, PREEMPTION, LONG_INTERRUPT, HELD_LOCK, PLANTS };
enum { ROUNDS_BETWEEN_PLANTS = 20000, CPUIDS_PER_ROUND = 1000 };

void guest_io(uint8_t* ram);       // each exit goes to the VMM
void guest_cpuid(uint8_t* ram);    // nearly all stay in the kernel
void guest_mixed(uint8_t* ram);    // I/O, CPUID, MSR, HLT, a page fault and MMIO
void guest_timer(uint8_t* ram);    // writes the TSC deadline, which KVM handles on its fast path
void guest_halt(uint8_t* ram);     // halts for good after one round
void guest_planted(uint8_t* ram);  // asks for each plant once

#endif
