// SPDX-License-Identifier: GPL-2.0
#include "diagnose/rules/rules.h"

namespace kvmpt::rules {

// A softirq is no work of the task that it interrupts, be that the vCPU or a neighbour. Any task
// that runs for long has a sample or two in one, which says nothing.
void softirq(Trail& trail) {
    const Hop& hop = trail.hop();
    if (hop.kind != Hop::Kind::running) return;
    std::map<std::string, u64> times;
    for (const Hop::Sample& sample : hop.samples)
        times[softirq_on(trail.evidence.paths[sample.stack])] += sample.time;
    for (const auto& [name, time] : times)
        if (!name.empty() && is_notable_part(time, hop.time))
            trail.blame({.kind = Cause::Kind::softirq, .name = name, .spares_others = true}, time);
}

}  // namespace kvmpt::rules
