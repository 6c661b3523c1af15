// SPDX-License-Identifier: GPL-2.0
#include "report/incidents.h"

#include "wording/names.h"

namespace kvmpt {
namespace {

// A hang that outlasts a recorder is found by the next one. The catches come in order of their
// runs.
void join_across_restarts(std::vector<Catch>& catches) {
    std::map<std::pair<u32, u32>, Catch*> unfinished;  // by pid and tid
    for (Catch& one : catches) {
        Catch*& earlier = unfinished[{one.vm.pid, one.tid}];
        if (one.was_found && earlier && earlier->when().meets(one.when())) {
            Catch whole = one;
            whole.was_found = earlier->was_found;
            // Mostly the kernel knows when it began, and the two differ only by their wall clocks.
            if (earlier->from + millisecond < one.from)
                whole.wall_time = whole.from = earlier->from;
            whole.total = whole.latency += one.from - whole.from;
            earlier->update(std::move(whole));
            one = std::exchange(*earlier, {.stalls = 0});
        }
        earlier = one.is_finished ? nullptr : &one;
    }
    std::erase_if(catches, [](const Catch& one) { return !one.stalls; });
}

}  // namespace

std::vector<std::string> Incident::vm_names() const {
    std::vector<std::string> names;
    std::set<std::string> seen;
    for (const Catch& stall : stalls)
        if (seen.insert(stall.vm.name_or_label()).second) names.push_back(stall.vm.name_or_label());
    return names;
}

std::vector<Incident> group_into_incidents(std::vector<Catch> catches) {
    std::ranges::stable_sort(catches, {}, &Catch::from);
    std::vector<Incident> incidents;
    std::map<IncidentTally::Cause, size_t> latest;
    for (Catch& one : catches) {
        size_t& index = latest.try_emplace(IncidentTally::cause_of(one), forever).first->second;
        if (index == forever || !incidents[index].tally.is_near(one)) {
            index = incidents.size();
            incidents.emplace_back();
        }
        incidents[index].tally.add(one);
        incidents[index].stalls.push_back(std::move(one));
    }
    for (Incident& incident : incidents)
        std::ranges::stable_sort(incident.stalls, std::greater(), &Catch::latency);
    return incidents;
}

std::vector<Incident> find_incidents(Query& query) {
    std::map<Catch::Key, Catch> known;
    const auto add = [&](const Catch& one) { known[one.key()].update(one); };
    // A later note can show that the vCPU was idle.
    const auto add_indexed = [&](const CatchIndex& index) {
        for (const Catch& one : index.catches) {
            add(one);
            if (!one.is_request() && one.latency <= index.facts.info->slower_than)
                known.erase(one.key());
        }
    };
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
         .index = add_indexed});

    std::vector<Catch> catches;
    catches.reserve(known.size());
    for (auto& [key, one] : known) catches.push_back(std::move(one));
    join_across_restarts(catches);
    std::vector<Incident> incidents = group_into_incidents(std::move(catches));
    const auto is_selected = std::bind_front(&Query::selects, &query);
    for (Incident& incident : incidents)
        std::ranges::stable_partition(incident.stalls, is_selected);
    std::erase_if(incidents,
                  [&](const Incident& incident) { return !is_selected(incident.stalls.front()); });
    return incidents;
}

}  // namespace kvmpt
