// SPDX-License-Identifier: GPL-2.0
#include "diagnose/rules/rules.h"

namespace kvmpt::rules {

// Of the vCPU's own time on a CPU, the exit's split and its calls say more than the scheduler does.
void own_code(Trail& trail) {
    const OwnTime& own = trail.diagnosis.own;
    const Hop::Kind state = trail.hop().kind;
    if (!trail.is_vcpus_own() || (state != Hop::Kind::running && state != Hop::Kind::unknown))
        return;
    if (trail.evidence.has_timeline && !own.is_on_cpu()) return;
    Cause::Kind kind = own.gap.empty() ? Cause::Kind::own_code : Cause::Kind::own_code_unseen;
    if (!trail.evidence.has_timeline) kind = Cause::Kind::split_only;
    const auto by_split = [](double, const Diagnosis& diagnosis) {
        return diagnosis.share_of(diagnosis.own.time);
    };
    trail.blame({.kind = kind, .scale_share = by_split});
}

}  // namespace kvmpt::rules
