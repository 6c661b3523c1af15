// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <algorithm>
#include <vector>

#include "base/types.h"

namespace kvmpt {

struct Interval {
    u64 begin = 0, end = 0;

    [[nodiscard]] u64 length() const { return end - std::min(begin, end); }
    // It ends before it begins if the two do not meet.
    [[nodiscard]] Interval within(Interval other) const {
        return {std::max(begin, other.begin), std::min(end, other.end)};
    }
    // The shortest that has both.
    [[nodiscard]] Interval with(Interval other) const {
        return {std::min(begin, other.begin), std::max(end, other.end)};
    }
    [[nodiscard]] bool meets(Interval other) const {
        return std::max(begin, other.begin) <= std::min(end, other.end);
    }
};

// Sorts them, and joins those that are no more than `slack` apart.
inline void coalesce(std::vector<Interval>& intervals, u64 slack = 0) {
    std::ranges::sort(intervals, {}, &Interval::begin);
    std::vector<Interval> joined;
    for (const Interval& next : intervals) {
        if (joined.empty() || Interval{joined.back().end, next.begin}.length() > slack)
            joined.push_back(next);
        else
            joined.back().end = std::max(joined.back().end, next.end);
    }
    intervals = std::move(joined);
}

}  // namespace kvmpt
