// SPDX-License-Identifier: GPL-2.0
#include "diagnose/rules/rules.h"

namespace kvmpt::rules {

// An ordinary task keeps a real-time one waiting only by kernel code that does not yield. Otherwise
// it only used the gap that the kernel leaves.
void real_time_throttling(Trail& trail) {
    const Hop &hop = trail.hop(), *waiter = trail.waiter_for_cpu();
    const Chain& chain = *trail.evidence.chain;
    if (!waiter || hop.kind != Hop::Kind::running) return;
    if (!chain.task(waiter->tid).is_real_time() || chain.task(hop.tid).is_real_time()) return;
    u64 in_kernel = 0;
    for (const Hop::Sample& sample : hop.samples)
        if (!chain.stacks[sample.stack].kernel.empty()) in_kernel += sample.time;
    if (is_nearly_all(in_kernel, hop.time)) return;
    const Cause cause{
        .kind = Cause::Kind::real_time_throttling, .is_host_wide = true, .spares_others = true};
    trail.blame(cause, forever, Trail::Way::ends_at_waiter);
}

}  // namespace kvmpt::rules
