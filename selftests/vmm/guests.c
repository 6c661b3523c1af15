// SPDX-License-Identifier: GPL-2.0
#include "guests.h"

#include <cpuid.h>

#include "machine.h"

#define OUT(port, value) __asm__ volatile("outl %0, %1" : : "a"((uint32_t)(value)), "N"(port))
#define CPUID() __asm__ volatile("xor %%eax, %%eax; cpuid" : : : "rax", "rbx", "rcx", "rdx")
#define WRMSR(msr, value) __asm__ volatile("wrmsr" : : "c"(msr), "a"(value), "d"(0))

// A trace that shows this function has leaked.
__attribute__((noinline)) static uint32_t tenant_secret(uint32_t number) {
    for (int i = 0; i < 8; i++) number = number & 1 ? 3 * number + 1 : number / 2;
    return number;
}

void guest_io(uint8_t* ram) {
    for (uint32_t round = 0;; round++) OUT(PORT_ROUND, tenant_secret(round));
}

void guest_cpuid(uint8_t* ram) {
    for (;;) {
        for (int i = 0; i < CPUIDS_PER_ROUND; i++) CPUID();
        OUT(PORT_ROUND, 0);
    }
}

void guest_mixed(uint8_t* ram) {
    volatile uint8_t* memory = ram;

    for (;;) {
        CPUID();
        __asm__ volatile("rdmsr" : : "c"(0x1b) : "rax", "rdx");
        __asm__ volatile("hlt");
        OUT(PORT_DROP_SCRATCH, 0);
        memory[SCRATCH + 8] = memory[MMIO + 4];
        memory[MMIO] = 1;
        OUT(PORT_ROUND, 0);
    }
}

void guest_timer(uint8_t* ram) {
    for (;;) {
        for (int i = 0; i < 10; i++) WRMSR(0x6e0, 0);
        OUT(PORT_ROUND, 0);
    }
}

void guest_halt(uint8_t* ram) {
    OUT(PORT_ROUND, 0);
    for (;;) __asm__ volatile("hlt");
}

void guest_planted(uint8_t* ram) {
    for (int plant = 0;; plant++) {
        for (int i = 0; i < ROUNDS_BETWEEN_PLANTS; i++) OUT(PORT_ROUND, 0);
        if (plant == SLOW_FAULT)
            ((volatile uint8_t*)ram)[LAZY_PAGE] = 1;
        else
            OUT(PORT_PLANT, plant);
    }
}
