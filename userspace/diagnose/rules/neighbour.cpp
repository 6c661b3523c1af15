// SPDX-License-Identifier: GPL-2.0
#include "diagnose/rules/rules.h"

namespace kvmpt::rules {

// Another task had the CPU, or none did.
void neighbour(Trail& trail) {
    const Hop& hop = trail.hop();
    if (!trail.waiter_for_cpu() || hop.kind != Hop::Kind::running) return;
    if (!hop.tid) return trail.blame({.kind = Cause::Kind::idle_cpu, .is_host_wide = true});
    trail.blame(
        {.kind = Cause::Kind::neighbour, .neighbours = {{Party::on_cpu(hop.tid), hop.time}}});
}

}  // namespace kvmpt::rules
