// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <map>
#include <set>

#include "base/periodic.h"
#include "recorder/sink.h"

namespace kvmpt {

// Of `allowed`, the CPUs that no thread is confined to; or else those that none has to itself; or
// else all. `pins` has the CPUs of each thread that may not run on every one.
std::set<u32> cpus_to_use(const std::set<u32>& allowed, const std::set<std::set<u32>>& pins);

// Keeps this process off the CPUs that vCPUs are pinned to, where it has others. Then the same for
// the VMMs' main threads, since vCPUs wait for the locks that those hold.
class Placement : public Sink {
public:
    using VcpuThreads = std::function<std::map<u32, u32>()>;  // their pids by their tids

    explicit Placement(VcpuThreads vcpu_threads);

    void on_vm(const Vm&) override { timer_.start(0); }
    void tick(u64 now, const OpenStalls&) override;

private:
    VcpuThreads vcpu_threads_;
    std::set<u32> allowed_, present_;
    Periodic timer_{1 * second};
};

}  // namespace kvmpt
