// SPDX-License-Identifier: GPL-2.0
// What happens to vCPU threads, whether it comes from the module or from a file.
#pragma once

#include <kvmpt.h>

#include <string>

#include "base/types.h"

namespace kvmpt {

// The values that are below 16 are stored in files.
enum class Kind : u8 {
    entry = KVMPT_ENTRY,
    exit = KVMPT_EXIT,
    to_vmm = KVMPT_TO_VMM,
    from_vmm = KVMPT_FROM_VMM,
    halt_sleep = KVMPT_HALT_SLEEP,
    wake = KVMPT_WAKE,
    halt_end = KVMPT_HALT_END,
    left = 14,   // the thread moved to a CPU that is not recorded
    gap = 15,    // records of this CPU are missing just before or after now
    switch_out,  // value: the next task, as tid << 32 | pid
    switch_in,   // value: the previous task, likewise
    thread_end,
};

constexpr u8 flag_preempted = 1 << 7;  // on switch_out; the others are KVMPT_F_*
constexpr u16 unknown_vcpu = 0xffff;

// Begins like a kvmpt_record, so that one is made from the other by copying.
struct Event {
    u64 time = 0, value = 0;
    u32 pid = 0, tid = 0;
    u32 vm = 0;  // on entries and exits: the VM's serial
    u16 vcpu = 0;
    Kind kind{};
    u8 flags = 0;
    u16 cpu = 0;
};

enum class Access : u8 { unknown, read, write, execute };

// What --guest-state adds to an exit.
struct GuestState {
    Event exit;
    u64 rip = 0, cr3 = 0, qualification = 0;
    u8 cpl = 0;

    bool has_fault = false, is_mmio = false;
    Access access = Access::unknown;
    u64 gpa = 0, gva = 0;  // gva is 0 where the CPU gives none
};

struct Vm {
    u32 serial = 0;  // differs between all VMs that one recorder saw
    u32 pid = 0;
    u32 index = 0;     // among the VMs of its process, in the order they were seen
    std::string name;  // from the VMM's command line; may be empty
    std::string command;

    [[nodiscard]] std::string label() const {
        return (name.empty() ? command : name) + ":" + std::to_string(pid) +
               (index ? "." + std::to_string(index) : "");
    }
};

}  // namespace kvmpt
