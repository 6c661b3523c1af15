// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <functional>
#include <map>

#include "model/incident.h"
#include "recorder/ration.h"

namespace kvmpt {

// Gathers stalls into incidents, and tells of those at a rate that a person can read. An incident
// gets a line soon after it begins, and another if more comes of it. So does a hang, and its end.
class Journal {
public:
    explicit Journal(std::function<void(const JournalLine&)> write) : write_(std::move(write)) {}

    void add(const CatchNews& news, u64 now);
    // With `now` as forever, all that is left is told.
    void tick(u64 now);

private:
    // Stalls that belong together.
    struct Group {
        JournalLine line;
        u64 first_came = 0, last_came = 0;

        void add(const JournalLine& more, u64 now);
        [[nodiscard]] bool is_due(u64 now, u64 quiet, u64 longest_wait) const;
    };
    struct Incident {
        JournalLine whole;
        Group untold;
        u64 last_came = 0;
        bool is_urgent = true, ends_told_hang = false;
    };
    // Hangs have one of these, and stalls that are over another.
    struct Section {
        std::multimap<IncidentTally::Cause, Incident> incidents;
        Ration freezes{90, 10 * second}, others{30, 10 * second};
        Group overflow;  // what got no line
        Periodic overflow_timer{60 * second};
    };

    void tell(Section& section, Incident& incident, u64 now);
    void tick(Section& section, u64 now);

    std::function<void(const JournalLine&)> write_;
    Section hangs_, ended_;
    std::set<Catch::Key> told_hangs_;
    u64 serial_ = 0;
};

}  // namespace kvmpt
