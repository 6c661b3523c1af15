// SPDX-License-Identifier: GPL-2.0
#include "report/finding.h"

#include "wording/names.h"

namespace kvmpt {

void Slowest::keep(Ranking& kept, Recording& recording, const Stall& stall) const {
    CatchEvents events = recording.events_of(stall);
    // A stall that was open when one file ended is in the next one too.
    const auto is_same = [&](const auto& old) { return old.second.stall.key() == stall.key(); };
    const auto earlier =
        recording.facts().is_flight() ? std::ranges::find_if(kept, is_same) : kept.end();
    if (earlier != kept.end()) {
        if (events.excerpts.empty() && !events.chain) events = earlier->second.events;
        kept.erase(earlier);
    }
    kept.emplace(stall.latency(), Kept{&recording, stall, std::move(events)});
    if (kept.size() > limit_) kept.erase(std::prev(kept.end()));
}

std::vector<Finding> Slowest::findings() const {
    std::vector<Finding> list;
    std::map<Recording*, StackNames> names;
    Ranking all = exits_;
    all.insert(storms_.begin(), storms_.end());
    for (const auto& [latency, kept] : all) {
        const auto& [recording, stall, events] = kept;
        const Facts& facts = recording->facts();
        StackNames& own = names.try_emplace(recording, recording->stack_names()).first->second;
        list.push_back({diagnose(stall, events, facts, own, absence_namer(facts)), recording});
    }
    return list;
}

}  // namespace kvmpt
