// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <functional>
#include <unordered_map>

#include "model/exit.h"

namespace kvmpt {

// Joins quick exits that leave their guest next to no time into one stall.
class Storms {
public:
    using Take = std::function<void(const Stall&)>;

    // `take` gets each storm that is longer than the threshold, when it ends.
    Storms(u64 threshold, Take take) : threshold_(threshold), take_(std::move(take)) {}

    // Each thread's stalls, as they end.
    void add(const Stall& stall);
    // Ends those that have died down, and shows those that go on.
    void visit_open(u64 now, const Take& visit);
    // Those that go on are given as unfinished.
    void finish(u64 now);

private:
    struct Tally {
        u64 end = 0, guest_time = 0, lead = 0;
        u32 exits = 0, long_runs = 0;
        TimeSplit split;
    };
    struct Run {
        Stall first;          // without its stretches
        Tally present, best;  // `best` is as far as the host has kept its lead over the guest
        std::vector<std::pair<Reason, u64>> reasons;  // with the host's time
        Stretch last;
        bool was_shown = false;
    };

    [[nodiscard]] std::optional<Stall> storm_of(const Run& run) const;
    void end(Run& run, Exit::Ending ending);

    u64 threshold_;
    Take take_;
    std::unordered_map<u32, Run> runs_;  // by tid
};

}  // namespace kvmpt
