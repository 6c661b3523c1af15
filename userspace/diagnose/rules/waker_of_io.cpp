// SPDX-License-Identifier: GPL-2.0
#include "diagnose/rules/rules.h"

namespace kvmpt::rules {
namespace {

bool is_sleep_for_io(const Hop& hop) {
    return hop.kind == Hop::Kind::asleep && hop.sleep == Hop::Sleep::io;
}

}  // namespace

// A thread that sleeps for I/O waits for its disk, whatever wakes it. Only a waker that was at
// work, or waited for something itself, says more.
void waker_of_io(Trail& trail) {
    const Hop &hop = trail.hop(), &request = trail.first_hop();
    const bool has_disk_of_request = request.on == IoWait::On::thread && !request.name.empty();
    const Cause of_request = cause_of_disk(request.name);
    if (is_sleep_for_io(hop)) {
        const bool tells_nothing = hop.end != Hop::End::disk && hop.end != Hop::End::prompt_disk;
        if (has_disk_of_request && hop.behind.empty() && tells_nothing) trail.blame(of_request);
        return;
    }
    const Hop* waiter = trail.waiter();
    const bool is_idle = hop.kind == Hop::Kind::asleep && hop.blocker.kind == Blocker::Kind::none &&
                         hop.sleep != Hop::Sleep::lock;
    if (!waiter || !is_sleep_for_io(*waiter) || !(is_idle || hop.kind == Hop::Kind::unknown))
        return;
    std::optional<Cause> cause = cause_of(waiter->blocker, trail.diagnosis);
    if (!cause && has_disk_of_request) cause = of_request;
    // Such as FUSE's daemon, whose sleep is the reason.
    if (!cause && (waiter->blocker.is_conversation() || hop.end == Hop::End::disk || !is_idle))
        return;
    trail.blame(cause.value_or(Cause{Cause::Kind::pending_io, waiter->tid}), forever,
                Trail::Way::ends_at_waiter);
}

}  // namespace kvmpt::rules
