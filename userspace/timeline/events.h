// SPDX-License-Identifier: GPL-2.0
#pragma once
// What the kernel tells of threads. Files store the enums by number, and the fields in order.

#include <compare>

#include "base/interval.h"
#include "model/blocker.h"

namespace kvmpt {

// What a thread can wait on, or be woken by.
struct Resource {
    enum class Kind : u8 {
        none,
        thread,   // token: its tid
        process,  // `pid` alone names it
        cpu,
        futex,  // token: its address
        lock,   // a futex that is a mutex
        page,   // those that KVM fetches for a vCPU; token: its tid
        cgroup,
        handler,    // of an interrupt; token: its address
        interrupt,  // of no kind below
        timer,
        disk,  // token: its device number
        irq,
        network,       // token: the thread that the packet interrupted
        signal,        // those sent to a vCPU; token: its tid
        kernel_lock,   // token: its address
        frozen_files,  // token: their device number
        file,          // token: its descriptor
    };

    Kind kind = Kind::none;
    u64 token = 0;
    u32 pid = 0;  // of the process that it is a part of, if it is one

    auto operator<=>(const Resource&) const = default;
};

enum class ThreadState : u8 {
    unknown,
    running,
    ready,
    throttled,  // on a cgroup
    asleep,     // and so are all below
    asleep_for_io,
    asleep_on_futex,
    asleep_on_lock,
    stopped,
    traced,  // on a thread
    frozen,  // on a cgroup
    asleep_on_kernel_lock,
    asleep_on_frozen_files,
};

// Tokens that tell one call site in user code, and one in the kernel, from another.
struct CallSite {
    u32 user = 0, kernel = 0;

    auto operator<=>(const CallSite&) const = default;
};

struct ThreadEvent {
    enum class Kind : u8 { switch_in, switch_out, wake_up, migration, snapshot };

    u64 time = 0;
    Kind kind{};
    ThreadState state{};
    u16 cpu = 0;
    u16 switches = 0;  // how often the thread has left a CPU; shows missing events
    CallSite site;
    Resource on;
    Resource by;      // what woke it; in a snapshot, the thread that held its lock
    u32 in_disk = 0;  // microseconds that the disk which woke it had the request; 0 if unknown

    [[nodiscard]] bool is_switch() const { return kind <= Kind::switch_out; }
};

// A handler that kept a thread's CPU for long.
struct LongInterrupt {
    u64 time = 0, length = 0;  // it ended at `time`
    Resource handler;
};

// A thread released a lock, fetched a page, or sent a signal to a thread or a process.
struct ResourceEvent {
    u64 time = 0;
    u32 tid = 0;
    u32 signal = 0;
    CallSite site;
};

// What gave a thread its share of the CPU, from this time on.
struct CpuWeight {
    u64 time = 0;
    Resource cgroup;
    int priority = 0;  // 0 if it is not known
};

// A look at a wait that was under way. Looks that saw the same are joined.
struct Sighting {
    u64 time = 0, since = 0;  // the last look, and the one before the first
    // These three are of a thread's sleep.
    ThreadState state{};
    u16 switches = 0;
    CallSite site;
    Blocker blocker;
};

struct StackEvent {
    // The thread was running, was asleep or about to be, or sent a signal to a vCPU's.
    enum class Kind : u8 { sample, sleep, signal };

    u64 time = 0;
    Kind kind{};
    CallSite site;
    u32 stack = 0;  // in the timeline's list
};

}  // namespace kvmpt
