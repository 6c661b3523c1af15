// SPDX-License-Identifier: GPL-2.0
#include "diagnose/rules/rules.h"

namespace kvmpt::rules {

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
        case disk:
            return Cause{.kind = Kind::disk, .name = blocker.name, .blocker = {disk, blocker.name, blocker.detail}};
        default: return {};
    }
}

// What was seen to hold a wait is its cause, whoever ends it. Only a disk with nothing below it may
// be waiting for a thread, as under encryption.
void blocker(Trail& trail) {
    const Hop& hop = trail.hop();
    const bool may_wait_for_thread =
        hop.blocker.kind == Blocker::Kind::disk && hop.blocker.detail.empty() && !hop.behind.empty();
    if (may_wait_for_thread) return;
    if (const std::optional<Cause> cause = cause_of(hop.blocker, trail.diagnosis)) trail.blame(*cause);
}

}  // namespace kvmpt::rules
