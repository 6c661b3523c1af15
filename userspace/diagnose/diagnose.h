// SPDX-License-Identifier: GPL-2.0
#pragma once
// From a stall and its stored events to its causes. The recorder and the readers share it.

#include "diagnose/causes.h"
#include "diagnose/own_time.h"
#include "store/facts.h"
#include "symbols/stack_names.h"

namespace kvmpt {

// The calls of a thread that the vCPU waited for.
struct ThreadTree {
    u32 tid = 0;
    Call tree;
    bool is_from_trace = false;
    std::string function;  // where it ran the most; may be empty
};

struct Diagnosis {
    const Facts* known = nullptr;
    Stall stall;
    Evidence evidence;
    OwnTime own;
    std::vector<Cause> causes;  // the longest first; never empty
    std::optional<Call> tree;   // the vCPU's; empty without trace and stacks
    bool tree_is_from_trace = false;
    std::vector<ThreadTree> others;

    [[nodiscard]] const Facts& facts() const { return *known; }
    [[nodiscard]] u64 wall_time() const {
        return facts().wall_clock.at(stall.without_idle_ends().begin);
    }
    [[nodiscard]] const Vm& vm() const { return facts().vm(stall.vm); }
    [[nodiscard]] const Cause& root_cause() const { return causes.front(); }
    [[nodiscard]] bool has_chain() const {
        return evidence.has_timeline || evidence.chain->hops.front().kind == Hop::Kind::request;
    }
    // What the times of hops and causes are parts of.
    [[nodiscard]] u64 explained_time() const { return evidence.chain->time(); }
    [[nodiscard]] double share_of(u64 time) const {
        return double(time) / double(std::max<u64>(stall.latency(), 1));
    }
    [[nodiscard]] double share_of(const Cause& cause) const;
    [[nodiscard]] double share_of_root_cause() const { return share_of(root_cause()); }
    // Whether it has enough of the time to be named, or leads to the root cause.
    [[nodiscard]] bool is_notable(const Hop& hop) const;
    // Those in which other threads worked for this stall.
    [[nodiscard]] const std::vector<Hop>& hops_of_others() const;

    // A trace is the finer source, so its tree of the vCPU replaces that of the stacks.
    void use_traced_calls(Call calls);
};

Diagnosis diagnose(Stall stall, const CatchEvents& events, const Facts& facts, StackNames& names,
                   const AbsenceNamer& name_absence);

// The exit's records name whoever had the CPU. This clears those who used it while the thread was
// not allowed to, or gave it up at once.
void clear_bystanders(HostTime& stall, const CatchEvents& events);

}  // namespace kvmpt
