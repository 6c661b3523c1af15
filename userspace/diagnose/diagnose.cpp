// SPDX-License-Identifier: GPL-2.0
#include "diagnose/diagnose.h"

#include <ranges>
#include <set>

#include "diagnose/follow.h"
#include "diagnose/stack_trees.h"

namespace kvmpt {
namespace {

bool is_mostly_known(const Chain& chain) {
    u64 unknown = 0;
    for_each_hop(chain.hops,
                 [&](const Hop& hop) { unknown += hop.kind == Hop::Kind::unknown ? hop.time : 0; });
    return chain.time() && 2 * unknown <= chain.time();
}

// The latest excerpt covers the most, but the recorder samples a long stall only at first.
Chain chain_of(const Stall& stall, const CatchEvents& events) {
    Chain best = events.chain ? *events.chain : Chain();
    for (const auto& excerpt : events.excerpts | std::views::reverse) {
        Reach unused;
        Chain chain =
            follow(stall, excerpt->scope_of(stall.tid, stall.begin), excerpt->timeline, unused);
        if (is_mostly_known(chain)) return chain;
        if (!best.time()) best = std::move(chain);
    }
    return best;
}

Evidence evidence_of(const Stall& stall, const CatchEvents& events, StackNames& names) {
    const auto chain = std::make_shared<Chain>(chain_of(stall, events));
    const bool has_timeline = chain->time();
    Reach unused;
    // A request's own waits need no timeline.
    if (!has_timeline && stall.io()) *chain = follow(stall, {.covered = {0, forever}}, {}, unused);
    if (!chain->time()) *chain = {.hops = {{Hop::Kind::running, stall.tid, stall.latency()}}};
    Evidence evidence{chain, names.paths_of(*chain), has_timeline};
    evidence.take_out_softirqs(*chain);
    evidence.merge_alike_hops(*chain);
    return evidence;
}

void add_trees_of_others(Diagnosis& diagnosis, const AbsenceNamer& name_absence) {
    const Hop* signal = diagnosis.root_cause().signal;
    const std::vector<Hop>& hops = diagnosis.hops_of_others();
    // Whoever ended a wait for a disk did not cause it.
    std::set<const Hop*> spared;
    if (const Cause& root = diagnosis.root_cause(); root.kind == Cause::Kind::disk)
        for_each_hop(root.path.back()->behind, [&](const Hop& hop) { spared.insert(&hop); });
    for_each_hop(hops, [&](const Hop& hop) {
        if (spared.contains(&hop)) return;
        const bool is_new = hop.tid != diagnosis.stall.tid &&
                            !std::ranges::count(diagnosis.others, hop.tid, &ThreadTree::tid);
        const bool matters = diagnosis.is_notable(hop) || (signal && signal->tid == hop.tid);
        if (!hop.tid || !is_new || !matters) return;
        if (hop.samples.empty() && hop.runs.empty()) return;
        Call tree = tree_of_thread(hop.tid, hops, diagnosis.evidence, name_absence);
        std::string function = busiest_function(tree);
        diagnosis.others.push_back({hop.tid, std::move(tree), false, std::move(function)});
    });
}

}  // namespace

double Diagnosis::share_of(const Cause& cause) const {
    const double of_chain = double(cause.time) / double(std::max<u64>(explained_time(), 1));
    return cause.scale_share ? cause.scale_share(of_chain, *this) : of_chain;
}

bool Diagnosis::is_notable(const Hop& hop) const {
    return is_notable_part(hop.time, explained_time()) ||
           std::ranges::count(root_cause().path, &hop);
}

const std::vector<Hop>& Diagnosis::hops_of_others() const {
    return root_cause().signal ? root_cause().signal->behind : evidence.chain->hops;
}

void Diagnosis::use_traced_calls(Call calls) {
    add_callers(calls, stall.tid, evidence);
    own = own_time_of(stall, &calls);
    causes = find_causes(*this);
    tree = std::move(calls);
    tree_is_from_trace = true;
}

Diagnosis diagnose(Stall stall, const CatchEvents& events, const Facts& facts, StackNames& names,
                   const AbsenceNamer& name_absence) {
    clear_bystanders(stall, events);
    Diagnosis out{&facts, stall, evidence_of(stall, events, names)};
    if (out.evidence.has_timeline && !stall.io())
        out.tree = tree_of_thread(stall.tid, out.evidence.chain->hops, out.evidence, name_absence);
    // A chain that has only a part of a stall says nothing of the rest.
    const bool has_all_calls = out.tree && is_nearly_all(out.explained_time(), stall.latency());
    out.own = own_time_of(stall, has_all_calls ? &*out.tree : nullptr);
    out.causes = find_causes(out);
    if (!out.root_cause().spares_others) add_trees_of_others(out, name_absence);
    return out;
}

void clear_bystanders(HostTime& stall, const CatchEvents& events) {
    struct Tally {
        u64 all = 0, cleared = 0;
        Party instead;
    };
    std::map<Party, Tally> tallies;
    std::vector<Stretch*> uncovered;
    for (Stretch& stretch : stall.stretches) {
        if (stretch.phase != Phase::waiting) continue;
        u64 known = 0, throttled = 0, waking = 0;
        for (const auto& excerpt : events.excerpts) {
            const Scope scope = excerpt->scope_of(stall.tid, stall.begin);
            const Interval when = scope.covered.within({stretch.begin, stretch.end});
            for (const Span& span : excerpt->timeline.spans(stall.tid, when)) {
                if (span.state != ThreadState::unknown) known += span.when.length();
                if (span.state == ThreadState::throttled) throttled += span.when.length();
                if (span.is_cost_of_waking) waking += span.when.length();
            }
        }
        if (!known) uncovered.push_back(&stretch);
        Tally& tally = tallies[stretch.other];
        tally.all += known;
        if (2 * (throttled + waking) <= known) continue;
        tally.cleared += known;
        tally.instead = {throttled > waking ? Party::Kind::quota : Party::Kind::unknown};
        stretch.other = tally.instead;
    }
    // The waits that are only summed, or that no excerpt covers, are taken to be like the others.
    for (const auto& [party, tally] : tallies) {
        if (2 * tally.cleared <= tally.all) continue;
        for (Stretch* stretch : uncovered)
            if (stretch->other == party) stretch->other = tally.instead;
        if (const auto sum = stall.unlisted_waits.extract({Wait::Kind::cpu, party}))
            stall.unlisted_waits[{Wait::Kind::cpu, tally.instead}] += sum.mapped();
    }
}

}  // namespace kvmpt
