// SPDX-License-Identifier: GPL-2.0
#include "detect/storms.h"

#include <kvmpt_runs.h>

#include <algorithm>

namespace kvmpt {
namespace {

constexpr u32 least_exits = 10;
// In a storm, the host takes more time than the guest, and one reason takes two thirds of the
// host's. A guest that is merely busy with its devices, or its ticks, has work of its own between
// them: at least this often, it runs for longer than the exit after that takes.
constexpr u32 exits_for_each_long_run = 8;
// A tick's handler can be such a run too, so a busy guest must also have a tenth of the time.
constexpr u32 least_share_of_busy_guest = 10;

bool guest_is_merely_busy(const kvmpt_tally& tally, u64 begin) {
    const u64 guest_and_host = tally.end - begin - tally.parts.waiting;
    const u64 guest = guest_and_host - std::min<u64>(guest_and_host, tally.host);
    return tally.long_runs * exits_for_each_long_run >= tally.exits &&
           guest * least_share_of_busy_guest > guest_and_host;
}

}  // namespace

// It lasts as far as the host has kept its lead over the guest.
std::optional<Stall> Storms::storm_of(const Known& known) const {
    const kvmpt_run& run = known.run.tally;
    const kvmpt_tally& tally = run.lead >= run.best_lead ? run.present : run.best;
    if (tally.exits < least_exits) return {};
    const u64 not_of_reason = run.reason_since + run.other_reasons;
    // One exit reason has two thirds of a storm's time.
    const bool is_storm = tally.host > threshold_ && 3 * not_of_reason <= run.present.host &&
                          !guest_is_merely_busy(tally, run.begin);
    if (!is_storm && !known.was_shown) return {};

    Stall storm{known.run.whose};
    storm.begin = run.begin;
    storm.reason.code = storm.reason.isa == isa_vmx ? u16(run.reason) : u32(run.reason);
    storm.split = split_of(tally.parts, tally.host + tally.parts.waiting);
    storm.end = std::max<u64>(tally.end, storm.begin + storm.split.total());
    storm.subject = Storm{u32(tally.exits), storm.end - storm.begin - storm.split.total()};
    return storm;
}

void Storms::end(Known& known, Exit::Ending ending) {
    if (std::optional<Stall> storm = storm_of(known)) {
        storm->ending = ending;
        take_(*storm);
    }
    kvmpt_clear_run(&known.run.tally);
    known.was_shown = false;
}

void Storms::add(const Stall& stall) {
    if (stall.is_tallied) return;
    Known& known = own_[stall.tid];
    kvmpt_run& run = known.run.tally;
    const TimeSplit& split = stall.split;
    // A wait for a page comes after those of its exits that were for something else.
    if (stall.begin < run.present.end) end(known, Exit::Ending::entry);
    const u64 guest_run = stall.begin - (run.present.exits ? run.present.end : stall.guest_since);
    const kvmpt_bout bout{stall.begin, stall.end, stall.latency() - split[Phase::waiting],
                          guest_run - std::min(guest_run, crossing) + split.halted(),
                          stall.reason.code};
    if (!stall.is_paired() || stall.latency() > threshold_ || kvmpt_ends_run(&run, &bout))
        return end(known, Exit::Ending::entry);

    HostTime& whose = known.run.whose;
    if (!run.present.exits)
        whose = {.guest_since = stall.guest_since,
                 .pid = stall.pid,
                 .tid = stall.tid,
                 .vm = stall.vm,
                 .vcpu = stall.vcpu,
                 .reason = stall.reason,
                 .nested = stall.nested};
    if (!stall.stretches.empty()) whose.stretches.assign(1, stall.stretches.back());
    const kvmpt_parts parts{split[Phase::vmm], split[Phase::waiting], split[Phase::blocked],
                            split[Phase::halt_poll], split[Phase::halt_sleep]};
    kvmpt_extend_run(&run, &bout, &parts, threshold_ / 2);
    run.present.exits += stall.exits() - 1;
}

void Storms::add(const Run& run, bool has_ended) {
    Known& known = sources_[run.whose.tid];
    if (known.run.tally.begin != run.tally.begin) end(known, Exit::Ending::entry);
    known.run = run;
    if (!has_ended) return;
    end(known, Exit::Ending::entry);
    sources_.erase(run.whose.tid);
}

void Storms::show(Known& known, const Take& visit) const {
    std::optional<Stall> storm = storm_of(known);
    if (!storm) return;
    known.was_shown = true;
    storm->ending = Exit::Ending::open;
    visit(*storm);
}

void Storms::visit_open(u64 now, const Take& visit) {
    for (auto place = own_.begin(); place != own_.end();) {
        // Its guest has run for that long, or its present exit is a stall of its own.
        if (now > place->second.run.tally.present.end + threshold_) {
            end(place->second, Exit::Ending::entry);
            place = own_.erase(place);
        } else {
            show(place++->second, visit);
        }
    }
    for (auto& [tid, known] : sources_) show(known, visit);
}

void Storms::finish(u64 now) {
    visit_open(now, [](const Stall&) {});
    for (auto* all : {&own_, &sources_})
        for (auto& [tid, known] : *all) end(known, Exit::Ending::open);
}

void find_target(Stall& storm, std::span<const GuestState> states) {
    std::map<std::pair<Storm::Target, u64>, u64> counts;
    u64 exits = 0;
    for (const GuestState& state : states) {
        const Event& exit = state.exit;
        if (exit.time < storm.begin || exit.time > storm.end) continue;
        if (Reason::of(exit) != storm.reason) continue;
        ++exits;
        // Both vendors have the port in these bits.
        if (storm.reason.is_port_io())
            ++counts[{Storm::Target::port, u16(state.qualification >> 16)}];
        if (state.has_fault) ++counts[{Storm::Target::address, state.gpa}];
    }
    const auto most = std::ranges::max_element(counts, {}, [](auto& one) { return one.second; });
    if (most == counts.end() || 3 * most->second < exits) return;
    std::tie(storm.storm()->target, storm.storm()->address) = most->first;
}

}  // namespace kvmpt
