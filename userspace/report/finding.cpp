// SPDX-License-Identifier: GPL-2.0
#include "report/finding.h"

#include "base/text.h"
#include "wording/names.h"

namespace kvmpt {
namespace {

struct Wanted {
    std::string typed;
    u64 tid = 0, time = 0;
    bool was_found = false;
};

Wanted parse_id(const std::string& id) {
    const auto parts = split(trim(id), "@");
    const auto tid = parts.size() == 2 ? to_number(parts[0]) : std::nullopt;
    const auto time = tid ? parse_timestamp(parts[1]) : std::nullopt;
    if (!time)
        throw Error(
            "'{}' is no exit id\nkvmpt report lists them, like 4312@81.250031774: a thread and "
            "a time in the exit.",
            id);
    return {id, *tid, *time};
}

bool mark_found(std::vector<Wanted>& all, const Stall& stall) {
    bool is_wanted = false;
    for (Wanted& wanted : all) {
        if (wanted.tid != stall.tid || wanted.time < stall.begin || wanted.time > stall.end)
            continue;
        wanted.was_found = is_wanted = true;
    }
    return is_wanted;
}

// A hang that outlasts a recorder is found by the next one.
bool continues(const Stall& later, const Stall& earlier) {
    return later.found != Stall::Found::no && earlier.ending == Exit::Ending::open &&
           later.tid == earlier.tid &&
           Interval{later.begin, later.end}.meets({earlier.begin, earlier.end});
}

}  // namespace

void Slowest::keep(Ranking& kept, Recording& recording, const Stall& stall) const {
    CatchEvents events = recording.events_of(stall);
    // A stall that was open when one file ended is in the next one too.
    const auto is_same = [&](const auto& old) {
        return old.second.stall.key() == stall.key() || continues(stall, old.second.stall);
    };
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

std::vector<Finding> explain_chosen(Query& query, const Choice& choice, bool with_slices) {
    std::vector<Wanted> wanted;
    std::ranges::transform(choice.ids, std::back_inserter(wanted), parse_id);
    Slowest slowest(wanted.empty() ? choice.slowest : wanted.size());
    std::vector<u64> times;
    std::ranges::transform(wanted, std::back_inserter(times), &Wanted::time);
    query.look_only_for(std::move(times));
    query.scan({.stall = [&](Recording& recording, const Stall& stall) {
        const bool is_chosen = wanted.empty() ? choice.takes_quick_exits ||
                                                    !recording.facts().is_below_threshold(stall)
                                              : stall.has_latency() && mark_found(wanted, stall);
        if (is_chosen) slowest.add(recording, stall);
    }});
    query.look_only_for({});
    for (const Wanted& one : wanted)
        if (!one.was_found)
            throw Error(
                "the recording has no whole exit {}\nkvmpt report lists ids; check -i and the "
                "filters too.",
                one.typed);

    std::vector<Finding> findings = slowest.findings();
    add_call_trees(findings, with_slices);
    return findings;
}

}  // namespace kvmpt
