// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "diagnose/root_cause.h"
#include "report/recording.h"

namespace kvmpt {

// The calls of a thread that the vCPU waited for.
struct ThreadTree {
    u32 tid = 0;
    Call tree;
    bool is_from_trace = false;
    std::string function;  // where it ran the most; may be empty
};

// A stall that is shown to the user.
struct Finding {
    Recording* recording = nullptr;  // null while the stall is being recorded
    const Facts* known = nullptr;
    Stall exit;
    Cause cause;
    Evidence evidence;             // without a chain, unless the flight recorder made one
    std::vector<RootCause> roots;  // likewise, but a storm has one
    std::optional<Call> tree;      // the vCPU's; empty without trace and stacks
    bool tree_is_from_trace = false;
    std::vector<ThreadTree> others;
    std::vector<Slice> slices;
    u64 resolution = 1;

    [[nodiscard]] const Facts& facts() const { return *known; }
    // Works out all that its records and its stacks show.
    void conclude(StackNames& names);

    [[nodiscard]] u64 wall_time() const { return facts().wall_clock.at(exit.begin); }
    [[nodiscard]] const Vm& vm() const { return facts().vm(exit.vm); }
    [[nodiscard]] std::string cause_text() const;
    // What the shares of hops and root causes are shares of.
    [[nodiscard]] u64 explained_time() const {
        return evidence.chain && evidence.chain->time() ? evidence.chain->time() : exit.latency();
    }
    // Whether it has enough of the time to be named, or leads to the root cause.
    [[nodiscard]] bool is_notable(const Hop& hop) const;
};

// Keeps the stalls with the highest latency, across recordings. Storms are often far longer than
// any exit, so they have as many places again, and take none from the exits.
class Slowest {
public:
    explicit Slowest(size_t limit) : limit_(limit) {}

    void add(Recording& recording, const Stall& stall) {
        Ranking& kept = stall.storm ? storms_ : exits_;
        const bool is_slow_enough =
            kept.size() < limit_ || (limit_ && stall.latency() > kept.rbegin()->first);
        if (is_slow_enough && stall.has_latency()) keep(kept, recording, stall);
    }
    // The slowest first, each with all that its records and its stacks show.
    [[nodiscard]] std::vector<Finding> findings() const;

private:
    using Ranking = std::multimap<u64, Finding, std::greater<>>;

    void keep(Ranking& kept, Recording& recording, const Stall& stall) const;

    size_t limit_;
    Ranking exits_, storms_;
};

}  // namespace kvmpt
