// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <set>

#include "model/catch.h"

namespace kvmpt {

// Stalls that share a cause and a moment, in figures. The journal and kvmpt stalls both use it.
struct IncidentTally {
    using Cause = std::pair<std::string, std::string>;
    // A slow disk or a busy CPU hits one VM after the other.
    static constexpr u64 same_moment = 1 * second;

    u64 stalls = 0, total = 0;
    Interval when{forever, 0};  // on the wall clock

    static Cause cause_of(const Catch& one) { return {one.cause.kind, one.cause.subject}; }
    [[nodiscard]] bool is_near(const Catch& one) const {
        return one.from <= when.end + same_moment && when.begin <= one.until + same_moment;
    }
    void add(u64 more_stalls, u64 time, Interval during) {
        stalls += more_stalls;
        total += time;
        when = when.with(during);
    }
    void add(const Catch& one) { add(one.stalls, one.total, one.when()); }
};

// What the journal says of an incident. A later line of the same one has its figures as a whole.
struct JournalLine {
    u64 incident = 0;   // a serial number
    CatchNews longest;  // of the stalls that are new in this line
    IncidentTally tally;
    std::set<std::string> vms;
    bool is_of_many_incidents = false;  // that came too fast for a line each
};

}  // namespace kvmpt
