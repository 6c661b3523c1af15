// SPDX-License-Identifier: GPL-2.0
#include "diagnose/rules/rules.h"

namespace kvmpt::rules {
namespace {

// Far more than a failed write takes, with the way into the next sleep.
constexpr u64 longest_retry = 1 * millisecond;

u64 retries_of(u32 tid, const Evidence& evidence) {
    u64 retries = 0;
    for_each_hop(evidence.chain->hops, [&](const Hop& hop) {
        const bool is_timed_sleep = hop.tid == tid && hop.end == Hop::End::timer;
        if (is_timed_sleep && evidence.shows(hop, Trait::writes_to_backend)) retries += hop.count;
    });
    return retries;
}

}  // namespace

// QEMU retries a character device's write after short sleeps, for as long as its backend is full.
void full_backend(Trail& trail) {
    const Hop& hop = trail.hop();
    const bool is_run = hop.kind == Hop::Kind::running, is_waking = hop.kind == Hop::Kind::waking;
    if (!is_run && !is_waking && hop.end != Hop::End::timer) return;
    const u64 retries = retries_of(hop.tid, trail.evidence);
    if (!retries) return;

    const Cause cause{Cause::Kind::full_backend};
    if (is_waking) return trail.blame(cause, forever, Trail::Way::lacks_stack);
    u64 unsampled = hop.time;
    for (const Hop::Sample& sample : hop.samples) {
        unsampled -= std::min(unsampled, sample.time);
        if (trail.evidence.shows(sample.stack, Trait::writes_to_backend))
            trail.blame(cause, sample.time);
    }
    // The runs between retries are so short that all samples may miss them.
    if (is_run)
        trail.blame(cause, std::min(unsampled, std::min(hop.count, retries) * longest_retry),
                    hop.samples.empty() ? Trail::Way::lacks_stack : Trail::Way::shows_where);
}

}  // namespace kvmpt::rules
