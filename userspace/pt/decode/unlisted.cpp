// SPDX-License-Identifier: GPL-2.0
#include "pt/decode/exit_decoder.h"

namespace kvmpt {
namespace {

// Also drops the gap that marks where the list is cut, which has no time.
void add_up(Call& call) {
    std::erase_if(call.children,
                  [](const Call& child) { return child.kind == Call::Kind::gap && !child.total; });
    call.total = call.self = call.self_split.total();
    for (Call& child : call.children) {
        add_up(child);
        call.total += child.total;
    }
}

void scale(Call& call, Phase phase, double factor) {
    call.self_split[phase] = u64(double(call.self_split[phase]) * factor);
    for (Call& child : call.children) scale(child, phase, factor);
}

// The caller of the longest absence of this kind, with that absence's time.
std::pair<u64, Call*> place_of(Call& caller, Call::Kind kind) {
    std::pair<u64, Call*> best{0, &caller};
    for (Call& child : caller.children) {
        const auto found =
            child.kind == kind ? std::pair(child.total, &caller) : place_of(child, kind);
        if (found.first > best.first) best = found;
    }
    return best;
}

}  // namespace

void add_unlisted(const HostTime& exit, const AbsenceNamer& name_absence, Call& tree) {
    TimeSplit listed;
    for (const Stretch& stretch : exit.stretches) listed[stretch.phase] += stretch.length();
    for (const Phase phase : {Phase::kvm, Phase::vmm})
        if (listed[phase]) scale(tree, phase, double(exit.split[phase]) / double(listed[phase]));

    const auto add = [&](const Wait& wait, u64 time) {
        const Phase phase = wait.kind == Wait::Kind::cpu ? Phase::waiting : Phase::blocked;
        time = std::min(time, exit.split[phase] - std::min(exit.split[phase], listed[phase]));
        if (!time) return;
        listed[phase] += time;
        const Absence absence{Absence::Kind::wait, wait};
        Call sum{.name = name_absence(absence), .kind = absence.call_kind(), .total = time};
        sum.self_split[phase] = time;
        place_of(tree, sum.kind).second->add_child(std::move(sum));
    };
    for (const auto& [wait, time] : exit.unlisted_waits) add(wait, time);
    // Older recordings have only the sums of the phases.
    add({Wait::Kind::cpu}, forever);
    add({Wait::Kind::wake_up}, forever);
    add_up(tree);
}

}  // namespace kvmpt
