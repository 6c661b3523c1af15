// SPDX-License-Identifier: GPL-2.0
// Picks a stall's cause from its split of time and its waits.
#include "diagnose/diagnose.h"

#include <algorithm>

#include "diagnose/refine.h"

namespace kvmpt {
namespace {

Cause cause_of_wait(Cause::Kind kind, Phase phase, Wait::Kind wanted, const WaitTimes& waits) {
    Cause cause{.kind = kind, .phase = phase};
    for (const auto& [wait, time] : waits) {
        if (wait.kind != wanted) continue;
        cause.time += time;
        if (wait.other.kind != Party::Kind::unknown) cause.others.push_back({wait.other, time});
    }
    std::ranges::stable_sort(cause.others, std::greater(), &Cause::Share::time);
    return cause;
}

}  // namespace

Cause diagnose(const Stall& stall, const Call* calls) {
    using enum Cause::Kind;
    const WaitTimes waits = stall.waits();
    const Cause for_page = cause_of_wait(page_fault, Phase::blocked, Wait::Kind::page, waits);
    Cause for_cpu = cause_of_wait(waiting, Phase::waiting, Wait::Kind::cpu, waits);
    Cause asleep = cause_of_wait(blocked, Phase::blocked, Wait::Kind::wake_up, waits);
    // Older recordings lack some waits of a very long exit, but the split is always whole.
    for_cpu.time = stall.split[Phase::waiting];
    asleep.time =
        stall.split[Phase::blocked] - std::min(stall.split[Phase::blocked], for_page.time);

    const std::array candidates{
        Cause{.kind = kvm, .phase = Phase::kvm, .time = stall.split[Phase::kvm]},
        Cause{.kind = vmm, .phase = Phase::vmm, .time = stall.split[Phase::vmm]}, for_cpu, asleep,
        for_page};
    const Cause& longest = *std::ranges::max_element(candidates, {}, &Cause::time);
    // Where a thread is preempted, or where KVM parks it, says nothing about why.
    const bool calls_tell_more = longest.kind != waiting && longest.kind != page_fault;
    return calls && calls_tell_more ? refine(longest, *calls) : longest;
}

}  // namespace kvmpt
