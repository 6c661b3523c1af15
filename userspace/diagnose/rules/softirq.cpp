// SPDX-License-Identifier: GPL-2.0
#include "diagnose/rules/rules.h"

namespace kvmpt::rules {

// A softirq is no work of the task that it interrupts, be that the vCPU or a neighbour.
void softirq(Trail& trail) {
    for (const auto& [name, time] : trail.evidence.softirqs_in(trail.hop()))
        trail.blame({.kind = Cause::Kind::softirq, .name = name, .spares_others = true}, time);
}

}  // namespace kvmpt::rules
