// SPDX-License-Identifier: GPL-2.0
#include "report/incidents.h"

#include "wording/names.h"

namespace kvmpt {
namespace {

// A slow disk or a busy CPU hits one VM after the other.
constexpr u64 same_moment = 1 * second;

}  // namespace

std::vector<std::string> Incident::vm_names() const {
    std::vector<std::string> names;
    std::set<std::string> seen;
    for (const Catch& stall : stalls)
        if (seen.insert(stall.vm.name_or_label()).second) names.push_back(stall.vm.name_or_label());
    return names;
}

std::vector<Incident> group_into_incidents(std::vector<Catch> catches) {
    std::ranges::stable_sort(catches, {}, &Catch::wall_time);
    std::vector<Incident> incidents;
    std::map<std::pair<std::string, std::string>, size_t> latest;  // by kind and subject
    for (Catch& one : catches) {
        const Interval when = one.when();
        size_t& index =
            latest.try_emplace({one.cause.kind, one.cause.subject}, forever).first->second;
        if (index == forever || when.begin > incidents[index].when.end + same_moment) {
            index = incidents.size();
            incidents.push_back({.when = when});
        }
        incidents[index].when.end = std::max(incidents[index].when.end, when.end);
        incidents[index].stalls.push_back(std::move(one));
    }
    for (Incident& incident : incidents)
        std::ranges::stable_sort(incident.stalls, std::greater(), &Catch::latency);
    return incidents;
}

std::vector<Incident> find_incidents(Query& query) {
    std::map<std::tuple<u64, u64, u32>, Catch> known;
    const auto add = [&](const Catch& one) { known[one.key()].update(one); };
    std::optional<StackNames> names;
    query.scan(
        {.stall =
             [&](Recording& recording, const Stall& stall) {
                 const Facts& facts = recording.facts();
                 if (!facts.is_flight() || facts.is_below_threshold(stall)) return;
                 const CatchEvents& events = recording.events_of(stall);
                 add(catch_of(diagnose(stall, events, facts, *names, absence_namer(facts))));
             },
         .before_file = [&](Recording& recording) { names.emplace(recording.stack_names()); },
         .index = [&](const CatchIndex& index) { std::ranges::for_each(index.catches, add); }});

    std::vector<Catch> catches;
    catches.reserve(known.size());
    for (auto& [key, one] : known) catches.push_back(std::move(one));
    std::vector<Incident> incidents = group_into_incidents(std::move(catches));
    const auto is_selected = std::bind_front(&Query::selects, &query);
    for (Incident& incident : incidents)
        std::ranges::stable_partition(incident.stalls, is_selected);
    std::erase_if(incidents,
                  [&](const Incident& incident) { return !is_selected(incident.stalls.front()); });
    return incidents;
}

}  // namespace kvmpt
