// SPDX-License-Identifier: GPL-2.0
#include "diagnose/diagnose.h"

#include <ranges>

#include "base/text.h"

namespace kvmpt {
namespace {

using Path = std::vector<const Call*>;
using Words = std::initializer_list<std::string_view>;

bool mentions(const Call& call, Words words) {
    return call.is_code() && std::ranges::any_of(words, [&](std::string_view word) {
               return contains(call.name, word);
           });
}

// Code that only passes time for its caller, which is the better name for the cause.
bool only_waits(const Call& call) {
    return !call.is_code() ||
           mentions(call,
                    {"delay", "schedule", "sleep", "ktime_get", "sched_clock", "read_tsc",
                     "clock_gettime", "_spin_", "mutex_lock", "lock_slowpath", "cond_wait",
                     "futex_wait", "wait_for_completion", "context_switch", "finish_task_switch"});
}

// Goes down for as long as one call has most of its caller's time, and a good part of all.
Path heavy_path(const Call& tree) {
    Path path;
    for (const Call* call = &tree; !call->children.empty();) {
        const Call& heaviest = *std::ranges::max_element(call->children, {}, &Call::total);
        if (!path.empty() && (heaviest.total * 3 < tree.total || heaviest.total < call->self ||
                              heaviest.total * 5 < call->total * 2))
            break;
        path.push_back(call = &heaviest);
    }
    return path;
}

std::string without_brackets(const std::string& name) { return name.substr(1, name.size() - 2); }

}  // namespace

Cause cause_in(const Call& tree) {
    const Path path = heavy_path(tree);
    if (path.empty() || path.back()->total * 3 < tree.total)
        return {"spread", "", "spread over many functions", tree.total};
    const auto innermost = [&](auto wanted) -> const Call* {
        const auto found = std::find_if(path.rbegin(), path.rend(),
                                        [&](const Call* call) { return wanted(*call); });
        return found == path.rend() ? nullptr : *found;
    };
    const Call& last = *path.back();
    if (last.kind == Call::Kind::gap)
        return {"gap", "", "in a " + without_brackets(last.name), last.total};
    if (last.kind == Call::Kind::waiting)
        return {"waiting", "", without_brackets(last.name), last.total};

    const bool is_blocked = last.kind == Call::Kind::blocked;
    const Call* worker = innermost([](const Call& call) { return !only_waits(call); });
    const auto cause = [&](const char* key, std::string_view what, const Call* call) {
        if (!call)
            return Cause{key, "", is_blocked ? without_brackets(last.name) : std::string(what),
                         last.total};
        return Cause{key, call->name,
                     fmt::format("{}, in {}{}", what, call->name,
                                 is_blocked ? ", " + without_brackets(last.name) : ""),
                     is_blocked ? last.total : call->total};
    };
    if (!is_blocked &&
        innermost([](const Call& call) { return call.kind == Call::Kind::interrupt; }))
        return cause("interrupt", "in a host interrupt", worker);
    if (innermost([](const Call& call) {
            return mentions(call, {"kvm_mmu_page_fault", "kvm_tdp_page_fault"});
        }) &&
        !innermost([](const Call& call) { return mentions(call, {"x86_emulate_instruction"}); }))
        return cause("page_fault", "in a host page fault on guest memory", worker);

    // Kernel code on the path is KVM's own unless the VMM asked for something other than KVM_RUN.
    const bool is_in_kvm =
        innermost([](const Call& call) {
            return call.name == "kvm_arch_vcpu_ioctl_run" || call.object.starts_with("kvm");
        }) &&
        last.home == Function::Home::kernel;
    const Call* vmm = innermost(
        [](const Call& call) { return call.home == Function::Home::program && !only_waits(call); });
    if (!vmm) vmm = innermost([](const Call& call) { return call.home != Function::Home::kernel; });
    if (is_in_kvm || !vmm)
        return cause(is_blocked ? "blocked" : "kvm", is_in_kvm ? "in KVM" : "in the kernel",
                     worker);
    if (innermost([](const Call& call) { return call.kind == Call::Kind::exception; }))
        return cause("vmm", "in a page fault or exception of the VMM", vmm);
    if (is_blocked && innermost([](const Call& call) { return mentions(call, {"futex"}); }))
        return cause("lock", "on a lock in the VMM", vmm);
    return cause("vmm", "in the VMM", vmm);
}

Cause cause_of(const Exit& exit, const Facts& facts) {
    Phase most = Phase::kvm;
    for (const Phase phase : {Phase::vmm, Phase::waiting, Phase::blocked})
        if (exit.split[phase] > exit.split[most]) most = phase;
    const Stretch* longest = nullptr;
    for (const Stretch& stretch : exit.stretches)
        if (stretch.phase == most &&
            (!longest || stretch.end - stretch.begin > longest->end - longest->begin))
            longest = &stretch;
    std::string text =
        fmt::format("{}{}", most <= Phase::vmm ? "in " : "", phase_names[size_t(most)]);
    if (longest && longest->other_tid)
        text += (most == Phase::waiting ? " behind " : " until woken by ") +
                facts.task(longest->other_tid);
    return {phase_keys[size_t(most)], "", text, exit.split[most]};
}

}  // namespace kvmpt
