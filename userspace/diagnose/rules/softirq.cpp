// SPDX-License-Identifier: GPL-2.0
#include "diagnose/rules/rules.h"

namespace kvmpt::rules {

// A softirq is no work of the task that it interrupts, be that the vCPU or a neighbour.
void softirq(Trail& trail) {
    if (trail.hop().kind != Hop::Kind::running) return;
    for (const Hop::Sample& sample : trail.hop().samples) {
        const std::string name = softirq_on(trail.evidence.paths[sample.stack]);
        if (!name.empty())
            trail.blame({.kind = Cause::Kind::softirq, .name = name, .spares_others = true},
                        sample.time);
    }
}

}  // namespace kvmpt::rules
