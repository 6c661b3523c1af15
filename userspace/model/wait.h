// SPDX-License-Identifier: GPL-2.0
// Time that a thread spends off its CPU although its guest wants to run.
#pragma once

#include <compare>
#include <map>

#include "base/types.h"

namespace kvmpt {

// The other side of a wait: who had the CPU, or who ended the sleep.
struct Party {
    // Files store these by number.
    enum class Kind : u8 { unknown, task, idle, interrupt, quota };

    Kind kind = Kind::unknown;
    u32 tid = 0;  // of a task

    static Party on_cpu(u32 tid) { return {tid ? Kind::task : Kind::idle, tid}; }
    static Party waker(u32 tid) { return {tid ? Kind::task : Kind::interrupt, tid}; }
    auto operator<=>(const Party&) const = default;
};

struct Share {
    Party party;
    u64 time = 0;
};

struct Wait {
    // Files store these by number.
    enum class Kind : u8 {
        cpu,      // ready to run
        wake_up,  // asleep
        page,     // asleep while KVM fetches a page of guest memory
    };

    Kind kind{};
    Party other;

    auto operator<=>(const Wait&) const = default;
};

// Nanoseconds for each.
using WaitTimes = std::map<Wait, u64>;

}  // namespace kvmpt
