// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <algorithm>
#include <vector>

#include "model/event.h"

namespace kvmpt {

// Puts events from several CPUs in time order. Equal times keep the order they came in.
class EventQueue {
public:
    void add(const Event& event) {
        if (!pending_.empty() && event.time < pending_.back().time)
            run_starts_.push_back(pending_.size());
        pending_.emplace_back(event);
    }

    // Passes on the events up to `time`, as one span. None that early may be added later.
    void release(u64 time, auto&& take) {
        merge_runs();
        const auto end = std::ranges::upper_bound(pending_, time, {}, &Event::time);
        take(std::span<const Event>(pending_.begin(), end));
        pending_.erase(pending_.begin(), end);
    }

    // Of the events that wait; there must be one.
    u64 median_time() {
        merge_runs();
        return pending_[pending_.size() / 2].time;
    }
    [[nodiscard]] size_t size() const { return pending_.size(); }

private:
    using Position = std::vector<Event>::iterator;

    // Long runs overlap only where they meet.
    static void merge(Position first, Position middle, Position last) {
        first = std::ranges::upper_bound(first, middle, middle->time, {}, &Event::time);
        last = std::ranges::lower_bound(middle, last, middle[-1].time, {}, &Event::time);
        std::inplace_merge(first, middle, last,
                           [](const Event& a, const Event& b) { return a.time < b.time; });
    }

    // Each CPU's events come in long sorted runs, so merging beats sorting.
    void merge_runs() {
        const auto at = [&](size_t run) {
            return run == 0                   ? pending_.begin()
                   : run > run_starts_.size() ? pending_.end()
                                              : pending_.begin() + i64(run_starts_[run - 1]);
        };
        for (size_t width = 1; width <= run_starts_.size(); width *= 2)
            for (size_t run = 0; run + width <= run_starts_.size(); run += 2 * width)
                merge(at(run), at(run + width), at(run + 2 * width));
        run_starts_.clear();
    }

    std::vector<Event> pending_;
    std::vector<size_t> run_starts_;
};

}  // namespace kvmpt
