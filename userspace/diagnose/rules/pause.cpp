// SPDX-License-Identifier: GPL-2.0
#include "diagnose/rules/rules.h"

namespace kvmpt::rules {
namespace {

// Of the last one of that kind.
Blocker seen_of_vmm(const Diagnosis& diagnosis, Blocker::Kind kind) {
    const std::vector<Blocker>& all = diagnosis.evidence.chain->of_vmm;
    const auto found =
        std::find_if(all.rbegin(), all.rend(), [&](auto& one) { return one.kind == kind; });
    return found == all.rend() ? Blocker() : *found;
}

// libvirt saves a VM's memory by migrating it into a file.
Cause reason_for_migration(const Hop& signal, const Diagnosis& diagnosis) {
    const auto is_mostly_in = [&](Trait trait) {
        u64 all = 0, shown = 0;
        for (const Hop& hop : signal.behind) {
            for (const Hop::Sample& sample : hop.samples) {
                all += sample.time;
                if (diagnosis.evidence.shows(sample.stack, trait)) shown += sample.time;
            }
        }
        return 2 * shown > all;
    };
    const Blocker saving = seen_of_vmm(diagnosis, Blocker::Kind::saving);
    if (saving.kind != Blocker::Kind::none || is_mostly_in(Trait::writes_to_file))
        return {.kind = Cause::Kind::pause_for_saving, .blocker = saving};
    if (is_mostly_in(Trait::sends_while_running))
        return {.kind = Cause::Kind::pause_for_post_copy, .spares_others = true};
    return {Cause::Kind::pause_for_migration};
}

// libvirt stops a VM before it saves it. The migration's last pass then signals the vCPUs again.
Cause reason_for_stop(const Diagnosis& diagnosis) {
    const Blocker saving = seen_of_vmm(diagnosis, Blocker::Kind::saving);
    if (saving.kind != Blocker::Kind::none)
        return {.kind = Cause::Kind::pause_for_saving, .blocker = saving};
    const bool migrates = std::ranges::any_of(
        diagnosis.evidence.chain->signals,
        [&](const Hop& signal) { return diagnosis.evidence.shows(signal, Trait::migrates); });
    return {migrates ? Cause::Kind::pause_for_transfer : Cause::Kind::pause_for_stop};
}

// It is also the reason where the stack of the one who paused it is unknown.
Cause own_reason_of_vmm(const Diagnosis& diagnosis) {
    const Blocker failure = seen_of_vmm(diagnosis, Blocker::Kind::failed_request);
    if (failure.kind == Blocker::Kind::none) return {Cause::Kind::pause};
    return {.kind = Cause::Kind::pause_for_error,
            .name = failure.detail,
            .blocker = failure,
            .spares_others = true};
}

Cause reason_for(const Hop& signal, const Diagnosis& diagnosis) {
    const auto shows = [&](Trait trait) { return diagnosis.evidence.shows(signal, trait); };
    // The signal's own stack may be missing.
    const auto goes_on_with_snapshot = [&](const Hop& hop) {
        return diagnosis.evidence.shows(hop, Trait::makes_snapshot);
    };
    if (shows(Trait::makes_snapshot) ||
        (signal.samples.empty() && std::ranges::any_of(signal.behind, goes_on_with_snapshot)))
        return {Cause::Kind::pause_for_snapshot};
    if (shows(Trait::dumps_memory)) return {Cause::Kind::pause_for_dump};
    // The migration's functions are not exported, but besides the main thread and the vCPUs' own,
    // only its thread pauses a VM.
    const bool is_by_other_thread = shows(Trait::pauses_vcpus) &&
                                    signal.tid != diagnosis.stall.pid && !shows(Trait::serves_exit);
    if (is_by_other_thread || shows(Trait::migrates))
        return reason_for_migration(signal, diagnosis);
    if (!shows(Trait::pauses_vcpus) || !shows(Trait::serves_manager))
        return own_reason_of_vmm(diagnosis);
    Cause cause = reason_for_stop(diagnosis);
    cause.spares_others = true;
    return cause;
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
    if (signals.empty()) return trail.blame(own_reason_of_vmm(trail.diagnosis));
    const Hop& signal = pausing == signals.end() ? signals.front() : *pausing;
    Cause cause = reason_for(signal, trail.diagnosis);
    cause.signal = &signal;
    trail.blame(std::move(cause));
}

}  // namespace kvmpt::rules
