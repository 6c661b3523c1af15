// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "diagnose/diagnose.h"
#include "report/query.h"
#include "report/recording.h"

namespace kvmpt {

// A stall that is shown to the user.
struct Finding : Diagnosis {
    Recording* recording = nullptr;
    std::vector<Slice> slices;
    u64 resolution = 1;
};

// Keeps the stalls with the highest latency, across recordings. Storms are often far longer than
// any exit, so they have a ranking of their own.
class Slowest {
public:
    explicit Slowest(size_t limit) : limit_(limit) {}

    void add(Recording& recording, const Stall& stall) {
        Ranking& kept = stall.storm() ? storms_ : exits_;
        const bool is_slow_enough =
            kept.size() < limit_ || (limit_ && stall.latency() > kept.rbegin()->first);
        if (is_slow_enough && stall.has_latency()) keep(kept, recording, stall);
    }
    // The slowest first, each with all that its records and its stacks show.
    [[nodiscard]] std::vector<Finding> findings() const;

private:
    struct Kept {
        Recording* recording;
        Stall stall;
        CatchEvents events;
    };
    using Ranking = std::multimap<u64, Kept, std::greater<>>;

    void keep(Ranking& kept, Recording& recording, const Stall& stall) const;

    size_t limit_;
    Ranking exits_, storms_;
};

// Which stalls are to be shown one by one: those with these ids, or else the slowest.
struct Choice {
    std::vector<std::string> ids;
    u32 slowest = 0;
    bool takes_quick_exits = false;  // those that a flight recording has around its catches
};

// Finds them, with their call trees. Throws if an id is not in the recording.
std::vector<Finding> explain_chosen(Query& query, const Choice& choice, bool with_slices = false);

// Gives findings the call trees of the trace, and lets those refine the causes.
// The trace is the finer source, so its trees replace those of the stacks wherever it has most of
// their time.
void add_call_trees(std::vector<Finding>& findings, bool with_slices = false);

}  // namespace kvmpt
