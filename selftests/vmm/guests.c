// SPDX-License-Identifier: GPL-2.0
#include "guests.h"

#include <asm/kvm_para.h>

#include "machine.h"

// What an interrupt leaves on the stack.
struct frame {
    const uint8_t* rip;
};

#define OUT(port, value) \
    __asm__ volatile("outl %0, %1" : : "a"((uint32_t)(value)), "N"(port) : "memory")
#define CPUID() __asm__ volatile("xor %%eax, %%eax; cpuid" : : : "rax", "rbx", "rcx", "rdx")
#define WRMSR(msr, value) \
    __asm__ volatile("wrmsr" : : "c"(msr), "a"((uint32_t)(value)), "d"(0) : "memory")
#define IRQS_OFF() __asm__ volatile("cli" : : : "memory")
#define IRQS_ON() __asm__ volatile("sti" : : : "memory")
// No interrupt can come between the two instructions.
#define IRQS_ON_AND_HALT() __asm__ volatile("sti; hlt" : : : "memory")
#define HANDLER(name)                                                                      \
    __attribute__((interrupt, used)) void name##_code(struct frame* frame) __asm__(#name); \
    void name##_code(struct frame* frame)

enum { MSR_APIC_BASE = 0x1b, MSR_TSC_DEADLINE = 0x6e0, MSR_EOI = 0x80b, MSR_TIMER_NS = 0x838 };
enum { MILLISECOND = 1000000, TICK_NS = 10 * MILLISECOND, SHORT_NAP_MS = 100, PLANT_MS = 600 };

// GS points at the guest's RAM.
#define diary (*(volatile __seg_gs struct diary*)DIARY)

// QEMU 7.2 forgets, across a VM exit, that no interrupt may follow STI at once. The halt that
// this one was to end would then never end.
#define SKIP_HALT(frame) ((frame)->rip += *(frame)->rip == 0xf4)

HANDLER(on_breakpoint) {}

HANDLER(on_timer) {
    SKIP_HALT(frame);
    diary.timer_has_fired = true;
    if (diary.tick_ns) WRMSR(MSR_TIMER_NS, diary.tick_ns);
    WRMSR(MSR_EOI, 0);
}

HANDLER(on_page_ready) {
    SKIP_HALT(frame);
    diary.page_has_come = true;
    diary.page_token = 0;
    WRMSR(MSR_KVM_ASYNC_PF_ACK, 1);
    WRMSR(MSR_EOI, 0);
}

// KVM's word that a page is not there yet is the only page fault that these guests get.
__attribute__((interrupt, used)) void on_page_fault_code(void* frame,
                                                         uint64_t error) __asm__("on_page_fault");
void on_page_fault_code(void* frame, uint64_t error) {
    diary.page_fault_reason = 0;
    for (diary.page_has_come = false; !diary.page_has_come;) {
        IRQS_ON_AND_HALT();
        IRQS_OFF();
    }
}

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
        __asm__ volatile("rdmsr" : : "c"(MSR_APIC_BASE) : "rax", "rdx");
        IRQS_OFF();
        WRMSR(MSR_TIMER_NS, MILLISECOND / 4);
        IRQS_ON_AND_HALT();
        OUT(PORT_DROP_SCRATCH, 0);
        memory[SCRATCH + 8] = memory[MMIO + 4];
        memory[MMIO] = 1;
        OUT(PORT_ROUND, 0);
    }
}

void guest_timer(uint8_t* ram) {
    for (;;) {
        for (int i = 0; i < 10; i++) WRMSR(MSR_TSC_DEADLINE, 0);
        OUT(PORT_ROUND, 0);
    }
}

void guest_trap(uint8_t* ram) {
    volatile uint8_t* device = ram + MMIO;
    for (;;) {
        // The first maps all that the second needs, so that no exit comes before the device's.
        __asm__ volatile("int3; int3" : : : "memory");
        *device = 1;
        OUT(PORT_ROUND, 0);
    }
}

void guest_halt(uint8_t* ram) {
    OUT(PORT_ROUND, 0);
    for (;;) __asm__ volatile("hlt");
}

void guest_working(uint8_t* ram) {
    for (;;) {
        for (uint32_t turns = diary.pace; turns; turns--) __asm__ volatile("");
        OUT(PORT_ROUND, 0);
    }
}

static void halt_for_pace(void) {
    IRQS_OFF();
    WRMSR(MSR_TIMER_NS, diary.pace);
    IRQS_ON_AND_HALT();
}

void guest_napping(uint8_t* ram) {
    for (;;) {
        OUT(PORT_ROUND, 0);
        for (int i = 0; i < NAPS_PER_ROUND; i++) halt_for_pace();
    }
}

void guest_idle(uint8_t* ram) {
    for (;; halt_for_pace()) OUT(PORT_ROUND, 0);
}

static void set_tick(uint32_t nanoseconds) {
    IRQS_OFF();
    diary.tick_ns = nanoseconds;
    WRMSR(MSR_TIMER_NS, nanoseconds);
    IRQS_ON();
}

static void nap(uint32_t milliseconds) {
    set_tick(0);
    // Lets in a tick that was due.
    CPUID();
    IRQS_OFF();
    WRMSR(MSR_TIMER_NS, milliseconds * MILLISECOND);
    for (diary.timer_has_fired = false; !diary.timer_has_fired;) {
        IRQS_ON_AND_HALT();
        IRQS_OFF();
    }
    set_tick(TICK_NS);
}

static void touch_lazy_page(volatile uint8_t* ram, enum plant plant) {
    const uint32_t announce =
        KVM_ASYNC_PF_ENABLED | KVM_ASYNC_PF_SEND_ALWAYS | KVM_ASYNC_PF_DELIVERY_AS_INT;
    if (plant == FAULT_WITH_IRQS_OFF) IRQS_OFF();
    if (plant == ANNOUNCED_FAULT) {
        WRMSR(MSR_KVM_ASYNC_PF_INT, VECTOR_PAGE_READY);
        WRMSR(MSR_KVM_ASYNC_PF_EN, diary.own_physical_address | announce);
    }
    ram[LAZY_PAGE] = 1;
    if (plant == ANNOUNCED_FAULT) WRMSR(MSR_KVM_ASYNC_PF_EN, 0);
    IRQS_ON();
}

// Returns the milliseconds for which the guest meant to be idle.
static uint32_t take_step(uint8_t* ram, enum plant plant, uint32_t milliseconds) {
    const uint32_t idle = plant == NAP ? milliseconds : plant == LATE_WAKE ? SHORT_NAP_MS : 0;
    OUT(PORT_PLANT, plant | (milliseconds + idle) << 16);
    if (plant == SLOW_FAULT || plant == FAULT_WITH_IRQS_OFF || plant == ANNOUNCED_FAULT)
        touch_lazy_page(ram, plant);
    if (idle) nap(idle);
    return idle;
}

void guest_planted(uint8_t* ram) {
    set_tick(TICK_NS);
    for (enum plant plant = 0;; plant++) {
        for (int i = 0; i < ROUNDS_BETWEEN_PLANTS; i++) OUT(PORT_ROUND, 0);
        if (plant <= HELD_LOCK) take_step(ram, plant, PLANT_MS);
    }
}

// Returns the present.
static uint64_t look_at_clock(uint64_t expected) {
    const uint64_t now = __builtin_ia32_rdtsc();
    if (now > expected + 10 * diary.tsc_a_millisecond && diary.gap_count < 1024) {
        diary.gaps[diary.gap_count].begin = expected;
        diary.gaps[diary.gap_count].end = now;
        diary.gap_count++;
    }
    return now;
}

void guest_clocked(uint8_t* ram) {
    set_tick(TICK_NS);
    uint64_t now = __builtin_ia32_rdtsc();
    for (uint8_t step = 0;; step++) {
        const uint64_t idle =
            take_step(ram, diary.steps[step].plant, diary.steps[step].milliseconds);
        now = look_at_clock(now + idle * diary.tsc_a_millisecond);
        for (int i = 0; i < ROUNDS_A_STEP; i++) {
            OUT(PORT_ROUND, 0);
            now = look_at_clock(now);
        }
    }
}
