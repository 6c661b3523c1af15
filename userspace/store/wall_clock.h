// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <cstdlib>
#include <vector>

#include "base/interval.h"

namespace kvmpt {

// Turns a recording's times into nanoseconds since 1970, and back. NTP steers and steps that clock,
// so over days there is no one distance between the two.
class WallClock {
public:
    // In order of time.
    void add(u64 time, u64 wall_time) {
        constexpr i64 tolerance = 10 * millisecond;
        const u64 offset = wall_time - time;
        if (!is_known() || std::abs(i64(offset - pieces_.back().offset)) > tolerance)
            pieces_.push_back({time, offset});
        pieces_.back().until = std::max(pieces_.back().until, time);
    }

    [[nodiscard]] bool is_known() const { return !pieces_.empty(); }

    // 0 if it is not known.
    [[nodiscard]] u64 at(u64 time) const {
        return is_known() ? time + offset_at(time, &Piece::until) : 0;
    }
    [[nodiscard]] Interval at(Interval times) const { return {at(times.begin), at(times.end)}; }

    [[nodiscard]] u64 time_at(u64 wall_time) const {
        if (!is_known()) return wall_time;
        const u64 offset =
            offset_at(wall_time, [](const Piece& piece) { return piece.until + piece.offset; });
        return wall_time - std::min(wall_time, offset);
    }

private:
    struct Piece {
        u64 until, offset;
    };

    [[nodiscard]] u64 offset_at(u64 time, auto end_of) const {
        return std::ranges::lower_bound(pieces_.begin(), pieces_.end() - 1, time, {}, end_of)
            ->offset;
    }

    std::vector<Piece> pieces_;
};

}  // namespace kvmpt
