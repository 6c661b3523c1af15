// SPDX-License-Identifier: GPL-2.0
// What happens to vCPU threads, whichever source tells of it.
#pragma once

#include "base/types.h"

namespace kvmpt {

// Files store the numbers that are given here.
enum class Kind : u8 {
    entry = 1,
    exit = 2,        // value: the reason
    to_vmm = 3,      // value: KVM_EXIT_*
    from_vmm = 4,    // KVM_RUN was called
    halt_sleep = 5,  // a halted vCPU is about to leave its CPU
    wake = 6,        // value: the waker's tid, or 0 for an interrupt
    halt_end = 7,    // value: how long the halt was
    page_wait = 9,   // a vCPU is about to leave its CPU while KVM fetches a page for it
    page_ready = 10,
    page_missing = 11,  // the guest touched a page that KVM fetches in the background
    left = 14,          // the thread moved to a CPU that is not recorded
    gap = 15,           // records of this CPU are missing just before or after now
    switch_out,         // value: the next task, as tid << 32 | pid
    switch_in,          // value: the previous task, likewise
    thread_end,
    records_end,  // those of a damaged file are whole only up to here
    found,        // in an exit that began before the recorder did; value: a HostTime::Found
};

// An event's flags.
constexpr u8 flag_nested = 1 << 1, flag_vmx = 1 << 2, flag_svm = 1 << 3;
// These are of a source that counts quick exits by itself. No file has them.
constexpr u8 flag_repeated = 1 << 0;    // it came before, as context
constexpr u8 flag_context = 1 << 4;     // it only shows what led to a stall
constexpr u8 flag_tallied = 1 << 5;     // on an entry: the source has its exit in a run
constexpr u8 flag_then_quiet = 1 << 6;  // on an entry: the next exits may not come
constexpr u8 flag_preempted = 1 << 7;   // on switch_out

constexpr u16 unknown_vcpu = 0xffff;
constexpr u16 every_cpu = 0xffff;  // of a gap

// As it is shown.
constexpr int vcpu_number(u16 vcpu) { return vcpu == unknown_vcpu ? -1 : vcpu; }
constexpr u64 key_of_vcpu(u32 vm, u16 vcpu) { return u64(vm) << 16 | vcpu; }

struct Event {
    u64 time = 0, value = 0;
    u32 pid = 0, tid = 0;
    u32 vm = 0;  // on entries and exits: the VM's serial
    u16 vcpu = 0;
    Kind kind{};
    u8 flags = 0;
    u16 cpu = 0;

    [[nodiscard]] bool is_entry_or_exit() const {
        return kind == Kind::entry || kind == Kind::exit;
    }
};

struct ContextSwitch {
    u64 time = 0;
    u32 from = 0, to = 0;  // tids
    u32 from_pid = 0, to_pid = 0;
    bool is_preemption = false, is_throttling = false;  // of the one that left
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

// From `tsc` on, a CPU's guest reads (host TSC * ratio) + offset.
struct GuestClock {
    u64 tsc = 0, offset = 0, ratio = 0;
};

}  // namespace kvmpt
