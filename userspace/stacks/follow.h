// SPDX-License-Identifier: GPL-2.0
// Follows a stalled thread's waits from one thread to the next.
#pragma once

#include <functional>

#include "stacks/captures.h"

namespace kvmpt {

// Which of a vCPU thread's time is to be explained. Times are CLOCK_MONOTONIC.
struct Question {
    struct Part {
        Interval when;
        bool is_for_page = false;
    };

    u32 pid = 0, tid = 0;
    std::vector<Part> parts;           // in order, and not empty
    u64 left_guest = 0;                // a signal from then on may be why it did not go back
    u64 unsampled_lead = 0;            // how long a thread may run before its first sample
    std::optional<u64> standing_time;  // for listing the threads of a stall that has not ended
};

// The host's names for what the events have as numbers.
struct HostNames {
    std::function<std::string(u32)> disk, irq;
    std::function<std::string(u64)> kernel_function;
};

// A chain whose stacks are still to be unwound. Its samples point into `stacks`.
struct RawChain {
    Chain chain;
    std::vector<Captures::Halves> stacks;
};

RawChain follow(const Question& question, const History& history, const Captures& captures,
                const HostNames& names);

}  // namespace kvmpt
