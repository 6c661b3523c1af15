// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <deque>

#include "model/io_sample.h"

namespace kvmpt {

// If fewer requests have finished now than had been taken at some time, one is at least that old.
class QueueAge {
public:
    // With samples further apart than `longest_gap`, the counter may have wrapped unseen.
    void add(const QueueCounts& counts, u64 time, u64 longest_gap) {
        const u16 step = counts.finished - last_.finished;
        const bool has_moved = step || counts.in_use != last_.in_use;
        finished_ += step;
        if (!counts.in_use || (step && time > time_ + longest_gap)) taken_.clear();
        while (!taken_.empty() && taken_.front().count <= finished_) taken_.pop_front();
        const u64 taken = finished_ + counts.in_use;
        if (counts.in_use && (taken_.empty() || taken_.back().count < taken))
            taken_.push_back({taken, time});
        kicked_since_ = !counts.is_kicked ? forever
                        : has_moved       ? time
                                          : std::min(kicked_since_, time);
        last_ = counts;
        time_ = time;
    }

    // These are `forever` if nothing waits.
    [[nodiscard]] u64 in_use_since() const {
        return taken_.empty() ? forever : taken_.front().time;
    }
    [[nodiscard]] u64 kicked_since() const { return kicked_since_; }

private:
    struct Taken {
        u64 count, time;
    };

    QueueCounts last_;
    u64 time_ = 0, finished_ = 0, kicked_since_ = forever;
    std::deque<Taken> taken_;  // a queue holds 1,024 requests at most
};

}  // namespace kvmpt
