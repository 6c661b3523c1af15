// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <deque>
#include <set>

#include "base/types.h"

namespace kvmpt {

// The order in which VMs are sampled, by their pids. None waits in line twice, so one that is asked
// for all the time cannot starve the others.
class Turns {
public:
    static constexpr size_t most_in_a_period = 200;

    void add(u32 pid) { all_.insert(pid); }
    void remove(u32 pid) {
        all_.erase(pid);
        if (in_line_.erase(pid)) std::erase(line_, pid);
    }

    void ask_for(u32 pid) {
        if (all_.contains(pid) && in_line_.insert(pid).second) line_.push_back(pid);
    }
    // Asks for those that have not been asked for in this way for longest.
    void begin_period() {
        for (size_t i = 0; i < std::min(all_.size(), most_in_a_period); ++i) {
            const auto next = all_.upper_bound(last_);
            last_ = next == all_.end() ? *all_.begin() : *next;
            ask_for(last_);
        }
    }

    [[nodiscard]] bool is_empty() const { return line_.empty(); }
    u32 take() {
        const u32 pid = line_.front();
        line_.pop_front();
        in_line_.erase(pid);
        return pid;
    }

private:
    std::set<u32> all_, in_line_;
    std::deque<u32> line_;
    u32 last_ = 0;
};

}  // namespace kvmpt
