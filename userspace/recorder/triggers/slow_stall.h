// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <map>

#include "base/interval.h"
#include "recorder/sink.h"

namespace kvmpt {

// Decides which stalls are caught: those over a threshold, finished or not, up to a rate.
class SlowStallTrigger {
public:
    static constexpr u64 burst = 20, refill_period = 3 * second;

    SlowStallTrigger(u64 threshold, Losses& losses) : threshold_(threshold), losses_(losses) {}

    void on_stall(const Stall& stall);
    void on_open_stall(const Stall& stall);
    [[nodiscard]] bool has_caught(const Stall& open) const;
    // What is to be saved. A stall that was caught unfinished comes again when it ends.
    std::vector<Stall> take_catches() { return std::exchange(catches_, {}); }

    [[nodiscard]] u64 threshold() const { return threshold_; }
    [[nodiscard]] u64 caught() const { return caught_; }

private:
    bool admit(const Stall& stall);
    void keep(const Stall& stall);

    u64 threshold_;
    Losses& losses_;
    std::vector<Stall> catches_;
    std::map<u32, Interval> unfinished_;  // by thread: the stall that was caught so, as it was then
    u64 tokens_ = burst, refilled_ = 0, worst_in_burst_ = 0, caught_ = 0;
};

}  // namespace kvmpt
