// SPDX-License-Identifier: GPL-2.0
#include "diagnose/rules/rules.h"

namespace kvmpt::rules {
namespace {

// A fault on guest memory can also be an access to a device, which KVM emulates.
Cause::Kind kind_of_storm(const Trail& trail) {
    using Kind = Cause::Kind;
    const Stall& stall = trail.diagnosis.stall;
    if (stall.reason.is_port_io() || stall.reason.is_mmio()) return Kind::storm;
    if (!stall.reason.is_memory_fault()) return Kind::other_storm;
    u64 emulating = 0, allocating = 0, logging = 0;
    for (const Hop::Sample& sample : trail.hop().samples) {
        const auto shows = [&](Trait trait) { return trail.evidence.shows(sample.stack, trait); };
        if (shows(Trait::emulates))
            emulating += sample.time;
        else if (shows(Trait::logs_dirty_page))
            logging += sample.time;
        else if (shows(Trait::provides_page))
            allocating += sample.time;
    }
    const bool leaves_kvm = 10 * stall.split[Phase::vmm] > stall.latency();
    if (leaves_kvm || emulating > allocating + logging) return Kind::storm;
    if (allocating > logging) return Kind::first_touches;
    return logging ? Kind::dirty_logging : Kind::memory_faults;
}

}  // namespace

// A storm's thread runs for its exits, and for its guest between them.
void storm(Trail& trail) {
    const auto without_guest = [](double share, const Diagnosis& diagnosis) {
        return share * (1 - diagnosis.share_of(diagnosis.stall.storm()->guest_time));
    };
    const Hop::Kind state = trail.hop().kind;
    const bool is_own_run =
        trail.is_vcpus_own() && (state == Hop::Kind::running || state == Hop::Kind::unknown);
    if (is_own_run && trail.diagnosis.stall.storm())
        trail.blame({.kind = kind_of_storm(trail), .scale_share = without_guest});
}

}  // namespace kvmpt::rules
