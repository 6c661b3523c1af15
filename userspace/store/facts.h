// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <cstdlib>
#include <utility>
#include <vector>

#include "base/interval.h"
#include "store/notes.h"

namespace kvmpt {

// Turns a recording's times into nanoseconds since 1970, and back. NTP steers and steps that clock,
// so over days there is no one distance between the two.
class WallClock {
public:
    // In order of time. Returns whether the distance has changed.
    bool add(u64 time, u64 wall_time) {
        constexpr i64 tolerance = 10 * millisecond;
        const u64 offset = wall_time - time;
        const bool is_new =
            !is_known() || std::abs(i64(offset - pieces_.back().offset)) > tolerance;
        if (is_new) pieces_.push_back({time, offset});
        pieces_.back().until = std::max(pieces_.back().until, time);
        return is_new;
    }

    [[nodiscard]] bool is_known() const { return !pieces_.empty(); }

    // 0 if it is not known.
    [[nodiscard]] u64 at(u64 time) const {
        if (!is_known()) return 0;
        return time +
               std::ranges::lower_bound(pieces_.begin(), pieces_.end() - 1, time, {}, &Piece::until)
                   ->offset;
    }

    // All that the wall clock showed in these times.
    [[nodiscard]] std::vector<Interval> during(Interval times) const {
        std::vector<Interval> shown;
        for_each_part(times, [&](Interval part, u64 offset) {
            shown.push_back({part.begin + offset, part.end + offset});
        });
        return shown;
    }

    // From the first to the last of these times at which it showed any of `wall_times`. It ends
    // before it begins if there are none.
    [[nodiscard]] Interval when_it_showed(Interval wall_times, Interval times) const {
        Interval found{forever, 0};
        for_each_part(times, [&](Interval part, u64 offset) {
            const auto [begin, end] = wall_times.within({part.begin + offset, part.end + offset});
            if (begin <= end) found = {std::min(found.begin, begin - offset), end - offset};
        });
        return found;
    }

private:
    struct Piece {
        u64 until, offset;
    };

    void for_each_part(Interval times, const auto& visit) const {
        for (u64 since = 0; const Piece& piece : pieces_) {
            const Interval whole{std::exchange(since, piece.until),
                                 &piece == &pieces_.back() ? forever : piece.until};
            if (times.meets(whole)) visit(times.within(whole), piece.offset);
        }
    }

    std::vector<Piece> pieces_;
};

// What is known of a recording, so far or in the end.
struct Facts {
    std::optional<Info> info;  // stock perf's files have none
    bool has_kvm_events = false;
    u64 first_time = forever, last_time = 0;
    u64 counted_until = 0;  // where a flight recording's periods end; 0 if it does not say
    WallClock wall_clock;
    std::string host, kernel, cpu;  // each may be empty
    Vms vms;
    std::unordered_map<u32, Interval> vm_lives;  // by serial; only an index has them
    std::unordered_map<u32, std::string> task_names;
    std::map<u32, std::string> unseen_io;  // by serial
    Losses losses;
    std::vector<std::string> damage;  // what could not be read, worded to follow the file's name

    [[nodiscard]] Interval span() const { return {first_time, last_time}; }
    [[nodiscard]] bool is_flight() const { return info && info->slower_than; }
    // A flight recording has such exits only where they surround one that it caught.
    [[nodiscard]] bool is_below_threshold(const HostTime& exit) const {
        return is_flight() && !exit.reason.is_request() && exit.latency() <= info->slower_than;
    }
    // The same for all files of one recorder.
    [[nodiscard]] u64 run() const { return info ? info->run : 0; }
    [[nodiscard]] const Vm& vm(u32 serial) const {
        static const Vm unknown{.command = "unknown"};
        const auto found = vms.find(serial);
        return found == vms.end() ? unknown : found->second;
    }
};

}  // namespace kvmpt
