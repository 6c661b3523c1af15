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

    // Reports processes and code at once. Times are CLOCK_MONOTONIC on request.
    Sideband(bool with_code, bool is_monotonic);

    void start_switches();
    // Covers CPUs that came online since the last call, and returns them. Drain first.
    std::set<u32> follow_hotplug();

    void drain(auto&& take) {
        for (auto& [number, cpu] : cpus_) cpu.ring.drain(take);
    }

private:
    struct Cpu {
        Fd changes, switches;
        PerfRing ring;
        u64 online_stamp;
    };

    [[nodiscard]] perf_event_attr plain_attr() const;
    bool open(u32 cpu);
    void open_switches(u32 number);

    bool with_code_, is_monotonic_, has_switches_ = false;
    std::map<u32, Cpu> cpus_;
};

}  // namespace kvmpt
