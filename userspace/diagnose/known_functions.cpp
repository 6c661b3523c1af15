// SPDX-License-Identifier: GPL-2.0
#include "diagnose/known_functions.h"

#include <algorithm>

#include "base/text.h"

namespace kvmpt {
namespace {

struct Knowledge {
    Trait trait;
    std::string_view part_of_name;
};

using enum Trait;
constexpr auto knowledge = std::to_array<Knowledge>({
    {runs_vcpu, "kvm_arch_vcpu_ioctl_run"},
    {resolves_guest_fault, "kvm_mmu_page_fault"},
    {resolves_guest_fault, "kvm_tdp_page_fault"},
    {emulates, "x86_emulate_instruction"},
    {sleeps_on_lock, "futex"},
    {only_passes_time, "delay"},
    {only_passes_time, "schedule"},
    {only_passes_time, "sleep"},
    {only_passes_time, "ktime_get"},
    {only_passes_time, "sched_clock"},
    {only_passes_time, "read_tsc"},
    {only_passes_time, "clock_gettime"},
    {only_passes_time, "_spin_"},
    {only_passes_time, "mutex_lock"},
    {only_passes_time, "lock_slowpath"},
    {only_passes_time, "cond_wait"},
    {only_passes_time, "futex_wait"},
    {only_passes_time, "wait_for_completion"},
    {only_passes_time, "context_switch"},
    {only_passes_time, "finish_task_switch"},
});

}  // namespace

bool has_trait(const Call& call, Trait trait) {
    if (!call.is_code()) return trait == only_passes_time;
    if (trait == runs_vcpu && call.home == Function::Home::kernel && call.object.starts_with("kvm"))
        return true;
    return std::ranges::any_of(knowledge, [&](const Knowledge& known) {
        return known.trait == trait && contains(call.name, known.part_of_name);
    });
}

}  // namespace kvmpt
