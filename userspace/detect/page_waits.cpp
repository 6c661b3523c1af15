// SPDX-License-Identifier: GPL-2.0
// Joins the exits of one wait for a page.
#include "detect/page_waits.h"

#include <algorithm>

namespace kvmpt {
namespace {

constexpr u64 longest_shutdown = 1 * second;

bool is_sleep_for_page(const Stretch& stretch) {
    return stretch.phase == Phase::blocked && stretch.is_for_page;
}

u64 guest_run_before(const HostTime& exit) {
    return exit.guest_since ? exit.begin - exit.guest_since : 0;
}

// A vCPU whose interrupts come fast enough never gets to sleep, not even when its guest halts.
bool continues_wait(const Exit& exit) {
    const bool is_halt_without_sleep = exit.reason.is_halt() && !exit.split[Phase::halt_sleep];
    return exit.waited_for_page || exit.got_page || is_halt_without_sleep;
}

}  // namespace

bool PageWaits::is_stall_of_its_own(const Stall& exit) const {
    u64 latency = exit.latency();
    if (latency <= threshold_) return false;
    for (const auto& [wait, time] : exit.waits())
        if (wait.kind == Wait::Kind::page) latency -= time;
    return latency > threshold_;
}

// A guest that KVM has told of the missing page may run other tasks. One that runs for more than
// half of the time is not stalled.
bool PageWaits::goes_on(const Joined& wait, const Stall& exit) const {
    if (!exit.has_latency() || is_stall_of_its_own(exit)) return false;
    const u64 guest_time = wait.guest_time + guest_run_before(exit);
    return 2 * guest_time <= exit.end - wait.stall.begin;
}

// All from the first sleep for the page to the last, or to this exit, becomes one stretch.
Stall PageWaits::joined(const Joined& wait, const Stall& exit) {
    Stall stall = wait.stall;
    std::vector<Stretch>& stretches = stall.stretches;
    stretches.erase(std::ranges::find_if(stretches, is_sleep_for_page), stretches.end());
    const u64 since = stretches.empty() ? stall.begin : stretches.back().end;

    const auto last_sleep =
        std::find_if(exit.stretches.rbegin(), exit.stretches.rend(), is_sleep_for_page);
    const bool slept = last_sleep != exit.stretches.rend();
    stretches.push_back({.begin = since,
                         .end = slept ? last_sleep->end : exit.begin,
                         .phase = Phase::blocked,
                         .on_cpu = false,
                         .is_for_page = true,
                         .other = slept ? last_sleep->other : Party{}});
    stretches.insert(stretches.end(), last_sleep.base(), exit.stretches.end());
    if (stretches.size() > Exit::max_stretches)
        stretches.erase(stretches.begin() + 1, stretches.end() - Exit::max_stretches / 2);

    stall.end = exit.end;
    stall.ending = exit.ending;
    stall.is_cut_short = exit.is_cut_short;
    stall.subject = PageWait{stall.exits() + wait.exits_since + 1};
    stall.split = {};
    for (const Stretch& stretch : stretches) stall.split[stretch.phase] += stretch.length();
    // The page was missing during any stretch that is not listed.
    const u64 unlisted = stall.end - stall.begin - stall.split.total();
    stall.split[Phase::blocked] += unlisted;
    stall.unlisted_waits.clear();
    if (unlisted) stall.unlisted_waits[{Wait::Kind::page}] = unlisted;
    return stall;
}

void PageWaits::end(u32 tid) {
    if (const auto wait = waits_.extract(tid)) take_(wait.mapped().stall);
}

const Stall& PageWaits::stall_of_one(const Exit& exit) {
    static_cast<HostTime&>(single_) = exit;
    single_.is_cut_short = false;
    // Every VM ends within an exit, so a short last one is no stall.
    const bool was_hanging = exit.waited_for_page || exit.latency() > longest_shutdown;
    if (exit.ending == Exit::Ending::abandoned && was_hanging) single_.cut_short();
    return single_;
}

void PageWaits::add_slowly(const Exit& exit) {
    const Stall& alone = stall_of_one(exit);
    auto wait = waits_.find(exit.tid);
    if (wait != waits_.end() && !goes_on(wait->second, alone)) {
        end(exit.tid);
        wait = waits_.end();
    }
    if (wait != waits_.end()) wait->second.guest_time += guest_run_before(exit);

    if (wait == waits_.end() ? !exit.waited_for_page : !continues_wait(exit)) {
        if (wait != waits_.end()) ++wait->second.exits_since;
        take_(alone);
    } else if (wait == waits_.end()) {
        waits_[exit.tid].stall = alone;
    } else {
        wait->second.stall = joined(wait->second, alone);
        wait->second.exits_since = 0;
    }
    if (exit.got_page || exit.split[Phase::halt_sleep] || exit.ending != Exit::Ending::entry)
        end(exit.tid);
}

void PageWaits::finish() {
    while (!waits_.empty()) end(waits_.begin()->first);
}

Stall PageWaits::stall_of(const Exit& open) const {
    const Stall alone{open};
    const auto wait = waits_.find(open.tid);
    const bool is_joined =
        wait != waits_.end() && continues_wait(open) && goes_on(wait->second, alone);
    return is_joined ? joined(wait->second, alone) : alone;
}

const Stall* PageWaits::unfinished(u32 tid) const {
    const auto wait = waits_.find(tid);
    return wait == waits_.end() ? nullptr : &wait->second.stall;
}

}  // namespace kvmpt
