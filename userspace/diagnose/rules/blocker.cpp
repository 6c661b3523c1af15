// SPDX-License-Identifier: GPL-2.0
#include "diagnose/rules/rules.h"

namespace kvmpt::rules {
namespace {

// Where nobody has looked into a sleep, its stack may still tell.
std::optional<Cause> cause_on_stack(const Trail& trail) {
    if (trail.hop().kind != Hop::Kind::asleep) return {};
    if (trail.shows(Trait::obeys_dirty_limit))
        return cause_of({Blocker::Kind::dirty_limit}, trail.diagnosis);
    if (trail.shows(Trait::obeys_io_controller))
        return Cause{.kind = Cause::Kind::io_controller, .spares_others = true};
    const SlowIo* request = trail.diagnosis.stall.io();
    const bool has_write =
        request && request->operation == "write" && trail.waiter() == &trail.first_hop();
    if (trail.shows(Trait::waits_for_thaw) && (has_write || trail.shows(Trait::begins_write)))
        return cause_of({Blocker::Kind::frozen_files}, trail.diagnosis);
    return {};
}

}  // namespace

Cause cause_of_disk(const std::string& name, const std::string& on_top) {
    return {
        .kind = Cause::Kind::disk, .name = name, .blocker = {Blocker::Kind::disk, name, on_top}};
}

std::optional<Cause> cause_of(const Blocker& blocker, const Diagnosis& diagnosis) {
    using enum Blocker::Kind;
    using Kind = Cause::Kind;
    const auto is = [&](Kind kind) {
        return Cause{.kind = kind, .name = blocker.name, .blocker = blocker, .spares_others = true};
    };
    switch (blocker.kind) {
        case frozen_files: return is(Kind::frozen_files);
        case dirty_limit: return is(Kind::dirty_limit);
        case io_limit: return is(Kind::io_limit);
        case suspended_disk: return is(Kind::suspended_disk);
        case snapshot_copy: return is(Kind::snapshot_copy);
        case full_thin_pool: return is(Kind::full_thin_pool);
        case disk_queue:
            if (blocker.actor.pid != diagnosis.stall.pid) return is(Kind::disk_queue);
            [[fallthrough]];
        case disk: return cause_of_disk(blocker.name, blocker.detail);
        default: return {};
    }
}

// What was seen to hold a wait is its cause, whoever ends it. Only a disk with nothing below it may
// be waiting for a thread, as under encryption.
void blocker(Trail& trail) {
    const Hop& hop = trail.hop();
    const bool may_wait_for_thread = hop.blocker.kind == Blocker::Kind::disk &&
                                     hop.blocker.detail.empty() && !hop.behind.empty();
    if (may_wait_for_thread) return;
    const bool was_sighted = hop.blocker.kind != Blocker::Kind::none;
    if (const auto cause =
            was_sighted ? cause_of(hop.blocker, trail.diagnosis) : cause_on_stack(trail))
        trail.blame(*cause);
}

}  // namespace kvmpt::rules
