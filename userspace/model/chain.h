// SPDX-License-Identifier: GPL-2.0
// What a stalled vCPU waited for, what that waited for, and so on. It is derived from a timeline,
// but for recordings of 0.2.0, which store it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/interval.h"
#include "model/blocker.h"
#include "model/slow_io.h"

namespace kvmpt {

struct CodeFile {
    std::string path, build_id;
};

// Only where code is, and never a register or a byte of the stack. Innermost first.
struct Stack {
    struct Frame {
        u32 file = 0;    // in the list beside the stacks
        u64 offset = 0;  // in that file

        auto operator<=>(const Frame&) const = default;
    };

    std::vector<std::string> kernel;  // "function" or "function [module]"
    std::vector<Frame> user;
    Limit memory;  // of a cgroup that was full then

    auto operator<=>(const Stack&) const = default;
};

// All the time that one thread spent in one way, while the hop before it waited.
struct Hop {
    // Files store these by number, as they do those below.
    enum class Kind : u8 {
        unknown,
        running,
        interrupted,  // by the handler `name`
        ready,        // `behind` has who had the CPU; tid 0 is the idle task
        throttled,
        asleep,
        page,     // KVM fetched guest memory in the background
        stopped,  // by the signal `name`
        traced,
        frozen,
        signal,   // it signalled the vCPU's thread; `behind` has what it did from then on
        waking,   // from a wake-up until it ran, where nobody kept it from its CPU
        request,  // the guest's own, which waited `on` something; it has no thread
    };
    enum class Sleep : u8 { plain, io, futex, lock };
    // What ended a sleep.
    enum class End : u8 {
        not_yet,
        task,
        interrupt,
        timer,
        disk,
        irq,
        network,
        deadlock,
        signal,
        prompt_disk,  // it had the request for only a small part of the sleep
    };

    struct Sample {
        u32 stack = 0;  // in the chain's list
        u64 time = 0;   // what it stands for
    };
    struct Run {
        u16 cpu = 0;
        u64 begin = 0, end = 0;
    };

    Kind kind = Kind::unknown;
    u32 tid = 0;
    u64 time = 0, count = 0;
    Sleep sleep = Sleep::plain;
    End end = End::not_yet;
    u32 other = 0;     // who stopped it, or who signalled it before this sleep
    std::string name;  // of a disk, an interrupt, a handler, a softirq or a signal
    Limit limit;
    std::vector<Sample> samples;  // they may stand for less than `time`
    std::vector<Run> runs;        // the latest, for finding its trace
    std::vector<Hop> behind;      // what others did meanwhile
    std::vector<Interval> spans;  // when; many are joined, with some of the time between
    size_t stack_key = 0;         // tells a thread's sleeps apart
    IoWait::On on{};
    Blocker blocker;  // `behind` then has its holder, where none has ended the sleep
};

struct Task {
    u32 pid = 0;
    int priority = 120;  // the kernel's: deadline below 0, real-time below 100, then 120 + nice
    Limit weight;        // its cgroup
    Limit swapped_by;    // what last pushed its memory out

    [[nodiscard]] bool is_real_time() const { return priority < 100; }
};

struct Chain {
    // These two name the stall.
    u32 tid = 0;
    u64 begin = 0;

    std::vector<Hop> hops;  // the vCPU's own; they may cover only a part of a very long stall
    std::vector<Hop> signals;
    std::vector<Hop> threads;     // where each of the VMM's stands, if the stall has not ended
    std::vector<Blocker> of_vmm;  // what may be why it paused its vCPUs
    std::map<u32, Task> tasks;
    std::vector<Stack> stacks;
    std::vector<CodeFile> files;

    [[nodiscard]] Task task(u32 id) const { return find_or_empty(tasks, id); }
    [[nodiscard]] u64 time() const {
        u64 sum = 0;
        for (const Hop& hop : hops) sum += hop.time;
        return sum;
    }
};

// The shares of a stall's time that are worth a name, and that leave no room for another.
constexpr bool is_notable_part(u64 part, u64 whole) { return 10 * part >= whole; }
constexpr bool is_nearly_all(u64 part, u64 whole) { return 10 * part >= 9 * whole; }

// Calls `visit` with each of `hops`, and with all that are behind them.
template <typename Hops>
void for_each_hop(Hops& hops, const auto& visit) {
    for (auto& hop : hops) {
        visit(hop);
        for_each_hop(hop.behind, visit);
    }
}

}  // namespace kvmpt
