// SPDX-License-Identifier: GPL-2.0
#include "diagnose/rules/rules.h"

namespace kvmpt::rules {

// A migration slows its guest down by queueing sleeps on each vCPU.
void auto_converge(Trail& trail) {
    if (!trail.is_vcpus_own() || trail.hop().kind != Hop::Kind::asleep) return;
    if (trail.shows(Trait::runs_queued_work) && trail.shows(Trait::sleeps_for_a_time))
        trail.blame({.kind = Cause::Kind::auto_converge, .spares_others = true});
}

}  // namespace kvmpt::rules
