// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <functional>
#include <unordered_map>

#include "model/stall.h"
#include "sources/event_source.h"

namespace kvmpt {

// Joins quick exits that leave their guest next to no time into one stall.
class Storms {
public:
    using Take = std::function<void(const Stall&)>;

    // `take` gets each storm that is longer than the threshold, when it ends.
    Storms(u64 threshold, Take take) : threshold_(threshold), take_(std::move(take)) {}

    // Each thread's stalls, as they end.
    void add(const Stall& stall);
    // The same, where the source has added them up.
    void add(const Run& run, bool has_ended);
    // Ends those that have died down, and shows those that go on.
    void visit_open(u64 now, const Take& visit);
    // Those that go on are given as unfinished.
    void finish(u64 now);

private:
    struct Known {
        Run run;
        bool was_shown = false;
    };

    [[nodiscard]] std::optional<Stall> storm_of(const Known& known) const;
    void end(Known& known, Exit::Ending ending);
    void show(Known& known, const Take& visit) const;

    u64 threshold_;
    Take take_;
    std::unordered_map<u32, Known> own_, sources_;  // by tid
};

// Notes in the storm the port or address that a third of its exits were for, if there is one.
// `states` are of its thread's exits.
void find_target(Stall& storm, std::span<const GuestState> states);

}  // namespace kvmpt
