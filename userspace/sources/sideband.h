// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <map>
#include <set>

#include "sources/cpus.h"
#include "sources/perf_ring.h"

namespace kvmpt {

// Context switches, processes and changes to kernel code, from every CPU.
class Sideband {
public:
    static constexpr u64 ring_size = 1 * mib;

    // Reports processes and code at once, and switches after start().
    explicit Sideband(bool with_code);

    void start();
    // Covers CPUs that came online since the last call, and returns them. Drain first.
    std::set<u32> follow_hotplug();
    [[nodiscard]] std::optional<perfdata::Clock> clock() const {
        return cpus_.begin()->second.ring.clock();
    }

    // Of the records that wait, which stay where they are.
    [[nodiscard]] u64 latest_time() const;
    void drain(auto&& take) {
        for (auto& [number, cpu] : cpus_) cpu.ring.drain(take);
    }

private:
    struct Cpu {
        Fd changes, switches;
        PerfRing ring;
        u64 online_stamp;
    };

    bool open(u32 cpu);

    bool with_code_;
    std::map<u32, Cpu> cpus_;
};

}  // namespace kvmpt
