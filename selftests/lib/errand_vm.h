// SPDX-License-Identifier: GPL-2.0
// A tiny VMM, called web1, in a child of the test. It runs any function of the test's as its device
// model would: in an exit of its vCPU, or on its I/O thread.
#ifndef KVMPT_ERRAND_VM_H
#define KVMPT_ERRAND_VM_H

#include <stdint.h>

#include "shell.h"

enum runner { ON_VCPU, ON_IO_THREAD, RUNNERS };
enum { GUEST_RAM_SIZE = 256 << 20, FIRST_FREE_PAGE = 1 << 20 };

struct errand_vm {
    pid_t pid, threads[RUNNERS];
    void (*volatile errands[RUNNERS])(void);
    uint8_t* ram;  // in the VMM
};

// It is shared with the VMM.
extern struct errand_vm* vm;

void start_errand_vm(const char* cgroup, int vcpus_cpu);
void begin_errand(enum runner runner, void (*errand)(void));
void end_errands(void);
// Returns once the thread sleeps so that no signal wakes it.
void wait_until_stuck(pid_t thread);
// For an errand of the vCPU: before its next exit, the guest writes to each of these pages.
void let_guest_touch(uint32_t address, uint32_t size, uint32_t page_size);

// Returns 0 in the child, which dies with the test.
pid_t start_task(const char* name, int cpu);
void put(const char* path, const char* text);

#endif
