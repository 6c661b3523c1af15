// SPDX-License-Identifier: GPL-2.0
#include "recorder/placement.h"

#include <sched.h>

#include "sources/cpus.h"
#include "sources/procfs.h"

namespace kvmpt {
namespace {

using Mask = std::array<cpu_set_t, max_cpus / CPU_SETSIZE>;

// Empty if the thread is gone.
Mask mask_of(u32 tid) {
    Mask mask{};
    sched_getaffinity(pid_t(tid), sizeof(mask), mask.data());
    return mask;
}

std::set<u32> cpus_in(const Mask& mask, const std::set<u32>& among) {
    std::set<u32> cpus;
    for (const u32 cpu : among)
        if (CPU_ISSET_S(cpu, sizeof(mask), mask.data())) cpus.insert(cpus.end(), cpu);
    return cpus;
}

std::set<std::set<u32>> pins_of(const std::set<u32>& tids, const std::set<u32>& online) {
    // Most threads have the same mask as another.
    std::set<std::string> seen;
    std::set<std::set<u32>> pins;
    for (const u32 tid : tids) {
        const Mask mask = mask_of(tid);
        if (!seen.emplace(as_text(bytes_of(mask).first(*online.rbegin() / 8 + 1))).second) continue;
        if (std::set<u32> cpus = cpus_in(mask, online); cpus != online)
            pins.insert(std::move(cpus));
    }
    return pins;
}

}  // namespace

std::set<u32> cpus_to_use(const std::set<u32>& allowed, const std::set<std::set<u32>>& pins) {
    std::set<u32> unpinned = allowed, shared = allowed;
    for (const std::set<u32>& pin : pins) {
        for (const u32 cpu : pin) unpinned.erase(cpu);
        if (pin.size() == 1) shared.erase(*pin.begin());
    }
    return !unpinned.empty() ? unpinned : !shared.empty() ? shared : allowed;
}

Placement::Placement(VcpuThreads vcpu_threads)
    : vcpu_threads_(std::move(vcpu_threads)),
      allowed_(cpus_in(mask_of(0), possible_cpus())),
      present_(allowed_) {}

void Placement::tick(u64 now, const OpenStalls&) {
    if (!timer_.fire(now)) return;
    const std::set<u32> online = online_cpus();
    std::set<u32> vcpus, main_threads;
    for (const auto& [tid, pid] : vcpu_threads_()) {
        vcpus.insert(tid);
        main_threads.insert(pid);
    }
    std::set<u32> usable;
    std::ranges::set_intersection(allowed_, online, std::inserter(usable, usable.end()));
    const std::set<u32> off_vcpus = cpus_to_use(usable, pins_of(vcpus, online));
    std::set<u32> wanted = cpus_to_use(off_vcpus, pins_of(main_threads, online));
    if (wanted == usable) wanted = allowed_;  // with the CPUs that may come online
    if (std::exchange(present_, wanted) == wanted) return;
    Mask mask{};
    for (const u32 cpu : wanted) CPU_SET_S(cpu, sizeof(mask), mask.data());
    for (const u32 tid : numbered_entries("/proc/self/task"))
        sched_setaffinity(pid_t(tid), sizeof(mask), mask.data());
}

}  // namespace kvmpt
