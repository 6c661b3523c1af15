/* SPDX-License-Identifier: GPL-2.0 */
// The least that runs this process's own code as a KVM guest, in 64-bit mode.
#ifndef KVMPT_MACHINE_H
#define KVMPT_MACHINE_H

#include <err.h>
#include <linux/kvm.h>
#include <stdbool.h>
#include <stdint.h>

#define CHECKED(call)                  \
    ({                                 \
        long result = (long)(call);    \
        if (result < 0) err(1, #call); \
        result;                        \
    })

// Offsets from the start of the guest's RAM, which holds its page tables first.
enum {
    GDT = 0x3000,
    IDT = 0x3100,
    DIARY = 0x4000,
    STACKS = 0x10000,
    SCRATCH = 0x80000,
    LAZY_PAGE = 0x90000,
    RAM_SIZE = 0xa0000,
    MMIO = 0xb0000
};

struct machine {
    int kvm, fd;
    bool has_irqchip;
    uint8_t* ram;
    uint64_t ram_address;  // guest physical
    uint64_t code_base;    // added to this program's addresses, gives the guest's
};

struct vcpu {
    struct machine* machine;
    int fd;
    struct kvm_run* run;
};

// `place` is a guest address: its GiB is where the code runs, and its MiB within that is RAM.
void machine_create(struct machine* machine, uint64_t place, bool has_irqchip);
// `code` gets the guest's user-space address of RAM, and starts with interrupts on.
void vcpu_create(struct vcpu* vcpu, struct machine* machine, int id, void (*code)(uint8_t*));
void vcpu_set_tsc(const struct vcpu* vcpu, uint64_t tsc);

#endif
