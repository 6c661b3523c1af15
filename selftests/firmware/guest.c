// SPDX-License-Identifier: GPL-2.0
// A guest for real QEMU that boots at once: it is the machine's firmware. It has a timer tick, and
// keeps a secret in its registers, its memory and all that it prints.
#include <stdint.h>

#include "commands.h"

enum { COM1 = 0x3f8, COM2 = 0x2f8, LINE_STATUS = 5, HAS_INPUT = 0x01, CAN_SEND = 0x20 };
enum { DEBUG_PORT = 0xe9, TIMER_VECTOR = 0x20, CODE_SEGMENT = 8, TICK_NS = 10000000 };
enum { IDT = 0x1000, DIRTY_PAGES = 2 << 20, FRESH_PAGES = 6 << 20, PAGE = 4096 };
enum { MSR_APIC_BASE = 0x1b, MSR_EOI = 0x80b, MSR_SPURIOUS = 0x80f, MSR_TIMER = 0x832 };
enum { MSR_TIMER_COUNT = 0x838, MSR_TIMER_DIVIDER = 0x83e };

// The CPU starts at the image's last 16 bytes, in real mode.
__asm__(
    ".pushsection .start, \"ax\"\n"
    ".code16\n"
    "start: lgdtl %cs:gdt_pointer - start\n"
    "mov $1, %eax\n"
    "mov %eax, %cr0\n"
    "ljmpl $8, $1f\n"
    ".code32\n"
    "1: mov $16, %eax\n"
    "mov %eax, %ds\n"
    "mov %eax, %es\n"
    "mov %eax, %ss\n"
    "mov $0x8000, %esp\n"
    "call run\n"
    "gdt: .quad 0, 0x00cf9b000000ffff, 0x00cf93000000ffff\n"
    "gdt_pointer: .word 23\n"
    ".long gdt\n"
    ".section .reset, \"ax\"\n"
    ".byte 0xe9\n"  // a jump that wraps round to the image's start
    ".word 13\n"
    ".fill 13\n"
    ".popsection");

// It is made here, so that no file has it. selftests/judge makes the same one.
static uint32_t secret(void) {
    volatile uint32_t seed = 0x6b766d70;
    return seed * 0x9e3779b1;
}

static uint8_t in(uint16_t port) {
    uint8_t value = 0;
    __asm__ volatile("inb %1, %0" : "=a"(value) : "d"(port), "b"(secret()), "S"(secret()));
    return value;
}

static void out(uint16_t port, uint8_t value) {
    __asm__ volatile("outb %0, %1" : : "a"(value), "d"(port), "b"(secret()), "S"(secret()));
}

static inline __attribute__((always_inline)) void write_msr(uint32_t msr, uint32_t value) {
    __asm__ volatile("wrmsr" : : "c"(msr), "a"(value), "d"(0));
}

__attribute__((interrupt)) static void on_tick(void* frame) { write_msr(MSR_EOI, 0); }

static void start_ticks(void) {
    const uint32_t handler = (uintptr_t)on_tick;
    const uint32_t interrupt_gate = 0x8e00, x2apic = 0xfee00d00, periodic = 1 << 17;
    volatile uint32_t* gate = (uint32_t*)IDT + 2 * TIMER_VECTOR;
    gate[0] = CODE_SEGMENT << 16 | (handler & 0xffff);
    gate[1] = (handler & 0xffff0000) | interrupt_gate;
    const struct __attribute__((packed)) {
        uint16_t limit;
        uint32_t base;
    } table = {PAGE - 1, IDT};
    __asm__ volatile("lidt %0" : : "m"(table));

    const uint16_t pic_mask = 0x21;
    out(pic_mask, 0xff);
    write_msr(MSR_APIC_BASE, x2apic);
    write_msr(MSR_SPURIOUS, 0x1ff);
    write_msr(MSR_TIMER_DIVIDER, 0xb);
    write_msr(MSR_TIMER, periodic | TIMER_VECTOR);
    write_msr(MSR_TIMER_COUNT, TICK_NS);
    __asm__ volatile("sti");
}

static void fill(uint32_t address, uint32_t size, uint32_t step) {
    for (uint32_t at = address; at < address + size; at += step) *(volatile uint32_t*)at = secret();
}

static void compute(void) {
    const uint64_t some_milliseconds = 10000000;
    for (const uint64_t end = __builtin_ia32_rdtsc() + some_milliseconds;
         __builtin_ia32_rdtsc() < end;)
        continue;
}

static void print_secret(uint16_t port) {
    for (int i = 0; i < 64; i++) {
        while (port == COM1 && !(in(COM1 + LINE_STATUS) & CAN_SEND)) continue;
        out(port, secret() >> i % 4 * 8);
    }
}

// With interrupts off, as Linux's console does. The emulator's slow entries count as the guest's
// time, so with ticks it could pass for a guest that is merely busy.
static void print_on_console(void) {
    __asm__ volatile("cli");
    print_secret(COM1);
    __asm__ volatile("sti");
}

static void write_sector(void) {
    enum {
        DATA = 0x1f0,
        COUNT = 0x1f2,
        SECTOR = 0x1f5,
        DRIVE = 0x1f6,
        COMMAND = 0x1f7,
        CONTROL = 0x3f6
    };
    enum { NO_INTERRUPTS = 2, BY_NUMBER = 0xe0, WRITE = 0x30, SECTOR_WORDS = 256 };
    out(CONTROL, NO_INTERRUPTS);
    out(DRIVE, BY_NUMBER);
    out(COUNT, 1);
    out(SECTOR, 0);
    out(COMMAND, WRITE);
    for (int i = 0; i < SECTOR_WORDS; i++)
        __asm__ volatile("outw %0, %1" : : "a"((uint16_t)1), "d"((uint16_t)DATA));
}

static void obey(enum guest_command command) {
    if (command == GUEST_WRITE_DISK) write_sector();
    if (command == GUEST_LOG) print_on_console();
    if (command == GUEST_DEBUG_LOG) print_secret(DEBUG_PORT);
    if (command == GUEST_READ_SECRET) fill(GUEST_SECRET_PAGE, 4, 4);
    if (command == GUEST_USE_FRESH_MEMORY) fill(FRESH_PAGES, 4 << 20, PAGE);
}

__attribute__((used)) static void run(void) {
    fill(GUEST_SECRET_PAGE, 64 * PAGE, 4);
    start_ticks();
    for (enum guest_command command = GUEST_WORK;;) {
        if (command == GUEST_DIRTY) fill(DIRTY_PAGES, 64 * PAGE, PAGE);
        if (command == GUEST_IDLE)
            __asm__ volatile("hlt");
        else
            compute();
        if (!(in(COM2 + LINE_STATUS) & HAS_INPUT)) continue;
        command = in(COM2);
        out(COM2, command);
        obey(command);
    }
}
