// SPDX-License-Identifier: GPL-2.0
#include "recorder/triggers/storms.h"

#include <algorithm>

namespace kvmpt {
namespace {

constexpr u32 least_exits = 10;
// Entering and leaving a guest takes a CPU about this long, and counts as the guest's time.
constexpr u64 crossing = 2 * microsecond;
// In a storm, the host takes more time than the guest, and one reason takes two thirds of the
// host's. A guest that is merely busy with its devices, or its ticks, has work of its own between
// them: at least this often, it runs for longer than the exit after that takes.
constexpr u32 exits_for_each_long_run = 8;

// Sharing a CPU is no storm, so waits for one are on neither side.
u64 host_time(const TimeSplit& split) {
    return split[Phase::kvm] + split[Phase::vmm] + split[Phase::blocked];
}

}  // namespace

std::optional<Stall> Storms::storm_of(const Run& run) const {
    const Tally& tally = run.best;
    if (tally.exits < least_exits) return {};
    const auto& [reason, time] =
        *std::ranges::max_element(run.reasons, {}, &std::pair<Reason, u64>::second);
    const bool is_storm = host_time(tally.split) > threshold_ &&
                          3 * time >= 2 * host_time(run.present.split) &&
                          tally.long_runs * exits_for_each_long_run < tally.exits;
    if (!is_storm && !run.was_shown) return {};

    Stall storm = run.first;
    storm.end = tally.end;
    storm.reason = reason;
    storm.exits = tally.exits;
    storm.split = tally.split;
    storm.storm = Storm{tally.guest_time};
    // One is enough to say where some of its records are.
    storm.stretches = {run.last};
    return storm;
}

void Storms::end(Run& run, Exit::Ending ending) {
    if (std::optional<Stall> storm = storm_of(run)) {
        storm->ending = ending;
        take_(*storm);
    }
    run.present = run.best = {};
    run.reasons.clear();
    run.was_shown = false;
}

void Storms::add(const Stall& stall) {
    Run& run = runs_[stall.tid];
    Tally& tally = run.present;
    // A wait for a page comes after those of its exits that were for something else.
    if (tally.exits && stall.begin < tally.end) end(run, Exit::Ending::entry);
    const bool is_quick = stall.is_paired() && stall.latency() <= threshold_;
    const u64 guest_run = tally.exits ? stall.begin - tally.end : 0;
    const u64 guests = guest_run - std::min(guest_run, crossing) + stall.split.halted();
    const u64 hosts = host_time(stall.split);

    if (tally.exits && (!is_quick || guests > tally.lead + hosts)) end(run, Exit::Ending::entry);
    if (!is_quick || (!tally.exits && stall.split.halted())) return;
    if (!tally.exits) {
        run.first = {.begin = stall.begin,
                     .guest_since = stall.guest_since,
                     .pid = stall.pid,
                     .tid = stall.tid,
                     .vm = stall.vm,
                     .vcpu = stall.vcpu,
                     .nested = stall.nested};
    } else {
        tally.guest_time += guest_run;
        tally.long_runs += guests > hosts;
    }
    // A long storm ends as soon as a short one: once the guest has made up for half a threshold.
    tally.lead = std::min(tally.exits ? tally.lead + hosts - guests : hosts, threshold_ / 2);
    tally.end = stall.end;
    tally.exits += stall.exits;
    tally.split.add(stall.split);

    auto reason = std::ranges::find(run.reasons, stall.reason, &std::pair<Reason, u64>::first);
    if (reason == run.reasons.end()) reason = run.reasons.emplace(reason, stall.reason, 0);
    reason->second += hosts;
    if (tally.lead < run.best.lead) return;
    run.best = tally;
    if (!stall.stretches.empty()) run.last = stall.stretches.back();
}

void Storms::visit_open(u64 now, const Take& visit) {
    for (auto place = runs_.begin(); place != runs_.end();) {
        Run& run = place->second;
        // Its guest has run for that long, or its present exit is a stall of its own.
        if (now > run.present.end + threshold_) {
            end(run, Exit::Ending::entry);
            place = runs_.erase(place);
            continue;
        }
        if (std::optional<Stall> storm = storm_of(run)) {
            run.was_shown = true;
            storm->ending = Exit::Ending::open;
            visit(*storm);
        }
        ++place;
    }
}

void Storms::finish(u64 now) {
    visit_open(now, [](const Stall&) {});
    for (auto& [tid, run] : runs_) end(run, Exit::Ending::open);
}

}  // namespace kvmpt
