// SPDX-License-Identifier: GPL-2.0
#include "machine.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

extern char __executable_start[], etext[];

enum { PAGE = 4096, PRESENT_AND_WRITABLE = 3, HUGE = 0x80, CPUID_ENTRIES = 128 };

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
        .limit = ~0U, .selector = 8, .type = 11, .present = 1, .s = 1, .l = 1, .g = 1};
    special.ds = special.es = special.ss =
        (struct kvm_segment){.limit = ~0U, .selector = 16, .type = 3, .present = 1, .s = 1, .g = 1};
    CHECKED(ioctl(vcpu->fd, KVM_SET_SREGS, &special));

    const struct kvm_regs registers = {
        .rip = machine->code_base + (uint64_t)code,
        .rdi = (machine->code_base & 0x7fffffffffff) + machine->ram_address,
        .rsp = machine->ram_address + STACKS + 256UL * (1 + id % 1024),
        .rflags = 2};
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
