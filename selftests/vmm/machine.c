// SPDX-License-Identifier: GPL-2.0
#include "machine.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "guests.h"

extern char __executable_start[], etext[];

enum { PAGE = 4096, PRESENT_AND_WRITABLE = 3, HUGE = 0x80, CPUID_ENTRIES = 128 };

enum { CODE_SELECTOR = 8, DATA_SELECTOR = 16, STACK_SIZE = 384, IRQS_ARE_ON = 0x200 };

static void write_descriptor_tables(const struct machine* machine) {
    const uint64_t code_segment = 0x00af9b000000ffff, data_segment = 0x00cf93000000ffff;
    const uint64_t interrupt_gate = 0x8e;
    const char* const handlers[VECTORS] = {[VECTOR_BREAKPOINT] = on_breakpoint,
                                           [VECTOR_PAGE_FAULT] = on_page_fault,
                                           [VECTOR_TIMER] = on_timer,
                                           [VECTOR_PAGE_READY] = on_page_ready};
    uint64_t* segments = (uint64_t*)(machine->ram + GDT);
    uint64_t(*gates)[2] = (void*)(machine->ram + IDT);
    segments[CODE_SELECTOR / 8] = code_segment;
    segments[DATA_SELECTOR / 8] = data_segment;
    for (int vector = 0; vector < VECTORS; vector++) {
        if (!handlers[vector]) continue;
        const uint64_t address = machine->code_base + (uint64_t)handlers[vector];
        gates[vector][0] =
            (address & 0xffff) | CODE_SELECTOR << 16 | interrupt_gate << 40 | address >> 16 << 48;
        gates[vector][1] = address >> 32;
    }
}

// Enables it, with a timer that counts nanoseconds down once.
static void set_up_apic(const struct vcpu* vcpu) {
    enum { SPURIOUS = 0xf0, TIMER = 0x320, DIVIDER = 0x3e0, ENABLED = 0x1ff, BY_ONE = 0xb };
    struct kvm_lapic_state apic;
    CHECKED(ioctl(vcpu->fd, KVM_GET_LAPIC, &apic));
    uint32_t* registers = (uint32_t*)apic.regs;
    registers[SPURIOUS / 4] = ENABLED;
    registers[TIMER / 4] = VECTOR_TIMER;
    registers[DIVIDER / 4] = BY_ONE;
    CHECKED(ioctl(vcpu->fd, KVM_SET_LAPIC, &apic));
    CHECKED(ioctl(vcpu->fd, KVM_SET_MP_STATE, &(struct kvm_mp_state){KVM_MP_STATE_RUNNABLE}));
}

void machine_create(struct machine* machine, uint64_t place, bool has_irqchip) {
    machine->kvm = (int)CHECKED(open("/dev/kvm", O_RDWR | O_CLOEXEC));
    machine->fd = (int)CHECKED(ioctl(machine->kvm, KVM_CREATE_VM, 0));
    machine->ram = mmap(NULL, RAM_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    machine->ram_address = place & 0x3ff00000;
    machine->code_base = place & ~0x3fffffffULL;

    // Every GiB of the guest's address space shows the first GiB of its memory.
    uint64_t(*tables)[512] = (void*)machine->ram;
    for (uint64_t i = 0; i < 512; i++) {
        tables[0][i] = (machine->ram_address + PAGE) | PRESENT_AND_WRITABLE;
        tables[1][i] = (machine->ram_address + 2UL * PAGE) | PRESENT_AND_WRITABLE;
        tables[2][i] = i << 21 | HUGE | PRESENT_AND_WRITABLE;
    }
    const uint64_t text = (uint64_t)__executable_start,
                   size = ((uint64_t)etext - text + PAGE - 1) & -PAGE;
    const struct kvm_userspace_memory_region slots[] = {
        {0, 0, machine->ram_address, RAM_SIZE, (uint64_t)machine->ram},
        {1, KVM_MEM_READONLY, text, size, text}};
    for (int i = 0; i < 2; i++) CHECKED(ioctl(machine->fd, KVM_SET_USER_MEMORY_REGION, &slots[i]));
    write_descriptor_tables(machine);
    ((struct diary*)(machine->ram + DIARY))->own_physical_address = machine->ram_address + DIARY;
    machine->has_irqchip = has_irqchip;
    if (has_irqchip) CHECKED(ioctl(machine->fd, KVM_CREATE_IRQCHIP, 0));
}

void vcpu_create(struct vcpu* vcpu, struct machine* machine, int id, void (*code)(uint8_t*)) {
    vcpu->machine = machine;
    vcpu->fd = (int)CHECKED(ioctl(machine->fd, KVM_CREATE_VCPU, id));
    vcpu->run = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, vcpu->fd, 0);

    // Long mode is refused without these.
    static __thread union {
        struct kvm_cpuid2 list;
        char room[sizeof(struct kvm_cpuid2) + CPUID_ENTRIES * sizeof(struct kvm_cpuid_entry2)];
    } cpuid;
    if (!cpuid.list.nent) {
        cpuid.list.nent = CPUID_ENTRIES;
        CHECKED(ioctl(machine->kvm, KVM_GET_SUPPORTED_CPUID, &cpuid));
    }
    CHECKED(ioctl(vcpu->fd, KVM_SET_CPUID2, &cpuid));

    struct kvm_sregs special;
    CHECKED(ioctl(vcpu->fd, KVM_GET_SREGS, &special));
    special.cr0 = 0x80000011, special.cr3 = machine->ram_address, special.cr4 = 0x20,
    special.efer = 0x500;
    special.cs = (struct kvm_segment){
        .limit = ~0U, .selector = CODE_SELECTOR, .type = 11, .present = 1, .s = 1, .l = 1, .g = 1};
    special.ds = special.es = special.ss = (struct kvm_segment){
        .limit = ~0U, .selector = DATA_SELECTOR, .type = 3, .present = 1, .s = 1, .g = 1};
    special.gs = special.ds;
    special.gs.base = machine->ram_address;
    special.gdt = (struct kvm_dtable){machine->ram_address + GDT, IDT - GDT - 1};
    special.idt = (struct kvm_dtable){machine->ram_address + IDT, 16 * VECTORS - 1};
    const uint64_t x2apic = 0xc00;
    if (machine->has_irqchip) special.apic_base |= x2apic;
    CHECKED(ioctl(vcpu->fd, KVM_SET_SREGS, &special));
    if (machine->has_irqchip) set_up_apic(vcpu);

    const struct kvm_regs registers = {
        .rip = machine->code_base + (uint64_t)code,
        .rdi = (machine->code_base & 0x7fffffffffff) + machine->ram_address,
        .rsp = machine->ram_address + STACKS + STACK_SIZE * (1UL + id % 1024),
        .rflags = 2 | IRQS_ARE_ON};
    CHECKED(ioctl(vcpu->fd, KVM_SET_REGS, &registers));
}

void vcpu_set_tsc(const struct vcpu* vcpu, uint64_t tsc) {
    union {
        struct kvm_msrs list;
        char room[sizeof(struct kvm_msrs) + sizeof(struct kvm_msr_entry)];
    } msrs = {.list.nmsrs = 1};

    msrs.list.entries[0] = (struct kvm_msr_entry){.index = 0x10, .data = tsc};
    CHECKED(ioctl(vcpu->fd, KVM_SET_MSRS, &msrs));
}
