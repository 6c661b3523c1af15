// SPDX-License-Identifier: GPL-2.0
#include "report/finding.h"

#include "diagnose/diagnose.h"
#include "report/call_trees.h"
#include "wording/names.h"

namespace kvmpt {

std::string Finding::cause_text() const { return text_of(cause, facts()); }

bool Finding::is_notable(const Hop& hop) const {
    constexpr u64 least_share = 10;  // a tenth
    return hop.time * least_share >= explained_time() ||
           (!roots.empty() && std::ranges::count(roots[0].path, &hop));
}

void Finding::conclude(StackNames& names) {
    if (evidence.chain) {
        evidence.paths = names.paths_of(*evidence.chain);
        evidence.merge_alike_hops();
    }
    cause = diagnose(exit);
    roots = find_root_causes(exit, evidence);
    if (evidence.chain) add_stack_trees(*this);
}

void Slowest::keep(Ranking& kept, Recording& recording, const Stall& stall) const {
    Finding finding{.recording = &recording,
                    .known = &recording.facts(),
                    .exit = stall,
                    .evidence = {recording.chain_of(stall)}};
    // A stall that was open when one file ended is in the next one too.
    const auto is_same = [&](const auto& old) {
        return old.second.exit.begin == stall.begin && old.second.exit.tid == stall.tid;
    };
    const auto earlier =
        recording.facts().is_flight() ? std::ranges::find_if(kept, is_same) : kept.end();
    if (earlier != kept.end()) {
        if (!finding.evidence.chain) finding.evidence = earlier->second.evidence;
        kept.erase(earlier);
    }
    kept.emplace(stall.latency(), std::move(finding));
    if (kept.size() > limit_) kept.erase(std::prev(kept.end()));
}

std::vector<Finding> Slowest::findings() const {
    std::vector<Finding> list;
    std::map<Recording*, StackNames> names;
    Ranking all = exits_;
    all.insert(storms_.begin(), storms_.end());
    for (const auto& [latency, kept] : all) {
        const auto known = names.try_emplace(kept.recording, kept.recording->stack_names());
        list.emplace_back(kept).conclude(known.first->second);
    }
    return list;
}

}  // namespace kvmpt
