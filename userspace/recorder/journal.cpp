// SPDX-License-Identifier: GPL-2.0
#include "recorder/journal.h"

namespace kvmpt {
namespace {

// An incident is told once no stall has joined it for the first time, or after the second.
constexpr u64 quiet_before_first_line = 2 * second, longest_wait_for_first_line = 5 * second;
constexpr u64 quiet_before_next_line = 5 * second, longest_wait_for_next_line = 60 * second;
// Sums come this far apart, and a stall whose cause took long to work out can come this late.
constexpr u64 quiet_between_sums = 25 * second, longest_memory = 90 * second;
constexpr size_t most_incidents = 4096;

void merge(JournalLine& into, const JournalLine& more) {
    if (more.longest.stall.latency > into.longest.stall.latency) into.longest = more.longest;
    into.tally.add(more.tally.stalls, more.tally.total, more.tally.when);
    constexpr size_t most_vms = 4096;
    if (into.vms.size() < most_vms) into.vms.insert(more.vms.begin(), more.vms.end());
}

}  // namespace

void Journal::Group::add(const JournalLine& more, u64 now) {
    if (!line.tally.stalls) first_came = now;
    last_came = now;
    merge(line, more);
}

bool Journal::Group::is_due(u64 now, u64 quiet, u64 longest_wait) const {
    return line.tally.stalls &&
           (now == forever || now >= last_came + quiet || now >= first_came + longest_wait);
}

void Journal::add(const CatchNews& news, u64 now) {
    const Catch& stall = news.stall;
    const bool goes_on = news.state == CatchNews::State::goes_on;
    if (goes_on && !news.is_first) return;
    JournalLine alone{.longest = news, .vms = {stall.vm.name_or_label()}};
    alone.tally.add(stall);
    const bool ends_told_hang = !goes_on && told_hangs_.erase(stall.key());

    Section& section = goes_on ? hangs_ : ended_;
    const auto [first, last] = section.incidents.equal_range(IncidentTally::cause_of(stall));
    auto entry =
        std::find_if(first, last, [&](auto& one) { return one.second.whole.tally.is_near(stall); });
    if (entry == last) {
        if (section.incidents.size() >= most_incidents && !ends_told_hang)
            return section.overflow.add(alone, now);
        entry =
            section.incidents.insert({IncidentTally::cause_of(stall), {{.incident = ++serial_}}});
    }
    Incident& incident = entry->second;
    incident.is_urgent |= stall.latency >= 2 * incident.whole.longest.stall.latency;
    incident.ends_told_hang |= ends_told_hang;
    incident.last_came = now;
    incident.untold.add(alone, now);
    merge(incident.whole, alone);
}

void Journal::tell(Section& section, Incident& incident, u64 now) {
    const JournalLine untold = std::exchange(incident.untold, {}).line;
    const Catch& longest = untold.longest.stall;
    incident.is_urgent = false;
    const u64 time = now == forever ? 0 : now;
    Ration& ration = longest.latency >= shortest_freeze ? section.freezes : section.others;
    if (!std::exchange(incident.ends_told_hang, false) &&
        !ration.admit(longest.vm.serial, longest.latency, time)) {
        // Each stall is in the figures of one line, or of those that replace it.
        incident.whole = {++serial_, incident.whole.longest, {.when = incident.whole.tally.when}};
        return section.overflow.add(untold, now);
    }
    JournalLine line = incident.whole;
    line.longest = untold.longest;
    if (&section == &hangs_) told_hangs_.insert(longest.key());
    write_(line);
}

void Journal::tick(Section& section, u64 now) {
    std::vector<Incident*> due;
    for (auto& [cause, incident] : section.incidents) {
        const Group& untold = incident.untold;
        const u64 quiet =
            untold.line.longest.stall.is_sum ? quiet_between_sums : quiet_before_next_line;
        if (incident.is_urgent || incident.ends_told_hang
                ? untold.is_due(now, quiet_before_first_line, longest_wait_for_first_line)
                : untold.is_due(now, quiet, longest_wait_for_next_line))
            due.push_back(&incident);
    }
    std::ranges::stable_sort(due, std::greater(), [](const Incident* one) {
        return one->untold.line.longest.stall.latency;
    });
    for (Incident* incident : due) tell(section, *incident, now);
    std::erase_if(section.incidents,
                  [&](const auto& one) { return now - one.second.last_came > longest_memory; });

    if (!section.overflow.is_due(now, quiet_before_first_line, longest_wait_for_first_line)) return;
    if (!section.overflow_timer.fire(now) && now != forever) return;
    JournalLine line = std::exchange(section.overflow, {}).line;
    line.incident = ++serial_;
    line.is_of_many_incidents = true;
    write_(line);
}

void Journal::tick(u64 now) {
    tick(hangs_, now);
    tick(ended_, now);
}

}  // namespace kvmpt
