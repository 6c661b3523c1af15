// SPDX-License-Identifier: GPL-2.0
#include "diagnose/rules/rules.h"

namespace kvmpt::rules {

// A storm's thread runs for its exits, and for its guest between them.
void storm(Trail& trail) {
    const auto without_guest = [](double share, const Diagnosis& diagnosis) {
        return share * (1 - diagnosis.share_of(diagnosis.stall.storm()->guest_time));
    };
    const bool is_own_run = trail.is_vcpus_own() && trail.hop().kind == Hop::Kind::running;
    if (is_own_run && trail.diagnosis.stall.storm())
        trail.blame({.kind = Cause::Kind::storm, .scale_share = without_guest});
}

}  // namespace kvmpt::rules
