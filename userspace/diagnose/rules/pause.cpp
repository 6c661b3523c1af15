// SPDX-License-Identifier: GPL-2.0
#include "diagnose/rules/rules.h"

namespace kvmpt::rules {
namespace {

Cause::Kind reason_for(const Hop& signal, const Diagnosis& diagnosis) {
    const auto shows = [&](Trait trait) { return diagnosis.evidence.shows(signal, trait); };
    if (shows(Trait::makes_snapshot)) return Cause::Kind::pause_for_snapshot;
    if (shows(Trait::dumps_memory)) return Cause::Kind::pause_for_dump;
    // The migration's functions are not exported, but besides the main thread and the vCPUs' own,
    // only its thread pauses a VM.
    const bool is_by_other_thread = shows(Trait::pauses_vcpus) &&
                                    signal.tid != diagnosis.stall.pid && !shows(Trait::serves_exit);
    if (is_by_other_thread || shows(Trait::migrates)) return Cause::Kind::pause_for_migration;
    const bool is_stop = shows(Trait::pauses_vcpus) && shows(Trait::serves_manager);
    return is_stop ? Cause::Kind::pause_for_stop : Cause::Kind::pause;
}

}  // namespace

// Any VMM pauses a vCPU by signalling it, and then keeping it waiting on something that is no lock.
// That serves where the functions have no names.
void pause(Trail& trail) {
    const Hop& hop = trail.hop();
    if (!trail.is_vcpus_own() || hop.kind != Hop::Kind::asleep) return;
    if (trail.shows(Trait::serves_exit) || trail.shows(Trait::runs_queued_work)) return;
    const std::vector<Hop>& signals = trail.evidence.chain->signals;
    const auto pausing = std::ranges::find_if(
        signals, [&](const Hop& one) { return trail.evidence.shows(one, Trait::pauses_vcpus); });
    const bool was_signalled =
        hop.other || trail.diagnosis.stall.found == Stall::Found::after_signal;
    // It may also be woken in the pause, and then wait for the lock.
    const bool is_paused = hop.sleep == Hop::Sleep::futex
                               ? was_signalled || trail.shows(Trait::parks_vcpu)
                               : pausing != signals.end() && trail.shows(Trait::parks_vcpu);
    if (!is_paused) return;
    if (signals.empty()) return trail.blame({Cause::Kind::pause});
    const Hop& signal = pausing == signals.end() ? signals.front() : *pausing;
    const Cause::Kind kind = reason_for(signal, trail.diagnosis);
    trail.blame(
        {.kind = kind, .spares_others = kind == Cause::Kind::pause_for_stop, .signal = &signal});
}

}  // namespace kvmpt::rules
