// SPDX-License-Identifier: GPL-2.0
#include "recorder/triggers/slow_stall.h"

namespace kvmpt {

// With no token left, only a stall twice as long as any in this burst gets through.
bool SlowStallTrigger::admit(const Stall& stall) {
    const u64 earned = (stall.end - std::min(stall.end, refilled_)) / refill_period;
    refilled_ += earned * refill_period;
    tokens_ = std::min(burst, tokens_ + earned);
    if (tokens_ == burst) worst_in_burst_ = 0;
    if (!tokens_ && stall.latency() < 2 * worst_in_burst_) return false;
    if (tokens_) --tokens_;
    worst_in_burst_ = std::max(worst_in_burst_, stall.latency());
    ++caught_;
    return true;
}

// A VM that is killed in a stall may be gone before the recorder has had a look at it.
void SlowStallTrigger::keep(const Stall& stall) {
    catches_.push_back(stall.ending == Exit::Ending::abandoned ? stall.cut_short() : stall);
}

void SlowStallTrigger::on_stall(const Stall& stall) {
    const auto known = unfinished_.find(stall.tid);
    // The quick exits within a wait for a page end before that wait does.
    if (known != unfinished_.end() && stall.begin <= known->second.begin &&
        stall.end > known->second.begin) {
        unfinished_.erase(known);
        // Its first note stands if its end was lost.
        if (stall.ending != Exit::Ending::lost) keep(stall);
    } else if (stall.ending != Exit::Ending::lost && stall.latency() > threshold_) {
        if (admit(stall))
            keep(stall);
        else
            ++losses_[Loss::triggers];
    }
}

// A catch whose end never came must not hide the thread's later hangs.
bool SlowStallTrigger::has_caught(const Stall& open) const {
    const auto known = unfinished_.find(open.tid);
    return known != unfinished_.end() && open.begin < known->second.end;
}

void SlowStallTrigger::on_open_stall(const Stall& stall) {
    if (stall.latency() <= threshold_ || has_caught(stall) || !admit(stall)) return;
    unfinished_[stall.tid] = {stall.begin, stall.end};
    catches_.push_back(stall);
}

}  // namespace kvmpt
