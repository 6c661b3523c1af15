// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <deque>

#include "base/types.h"

namespace kvmpt {

// Turns CLOCK_MONOTONIC into the recording's clock. NTP steers only the first, so their distance
// drifts. A correction changes no time before it, and never puts two events out of order.
class ClockMap {
public:
    // At `now` on the recording's clock, that is ahead by `offset`, give or take `error`.
    void correct(u64 now, u64 offset, u64 error) {
        constexpr size_t most_pieces = 1024;
        const u64 monotonic = now - offset;
        const u64 present = pieces_.empty() ? offset : to_recording(monotonic) - monotonic;
        if (!pieces_.empty() && u64(std::abs(i64(offset - present))) <= error) return;
        pieces_.push_back({monotonic, present, i64(offset - present)});
        if (pieces_.size() > most_pieces) pieces_.pop_front();
    }

    [[nodiscard]] u64 to_recording(u64 monotonic) const {
        // Far faster than NTP steers.
        constexpr u64 time_for_each_step_back = 16;
        auto piece = pieces_.end() - 1;
        while (piece != pieces_.begin() && piece->since > monotonic) --piece;
        if (monotonic < piece->since) return monotonic + piece->offset;
        const i64 most_back = i64((monotonic - piece->since) / time_for_each_step_back);
        return monotonic + piece->offset + std::max(piece->change, -most_back);
    }

    // Only about right, for a time that is long past.
    [[nodiscard]] u64 to_monotonic(u64 time) const {
        const i64 offset = i64(pieces_.back().offset) + pieces_.back().change;
        return u64(std::max<i64>(i64(time) - offset, 0));
    }

private:
    struct Piece {
        u64 since, offset;
        i64 change;
    };

    std::deque<Piece> pieces_;
};

}  // namespace kvmpt
