// SPDX-License-Identifier: GPL-2.0
// Keeps a perf event for switches and processes on each online CPU.
#include "sources/sideband.h"

#include "base/units.h"

namespace kvmpt {

Sideband::Sideband(bool with_code) : with_code_(with_code) {
    for (const u32 cpu : online_cpus()) open(cpu);
}

bool Sideband::open(u32 cpu) {
    perf_event_attr changes{
        .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY, .sample_id_all = 1};
    perf_event_attr switches = changes;
    switches.context_switch = 1;
    changes.comm = changes.comm_exec = changes.task = 1;
    changes.mmap = changes.mmap2 = changes.build_id = changes.ksymbol = changes.text_poke =
        with_code_;
    // Taken first, so that a CPU that goes and comes meanwhile is opened again.
    const u64 stamp = online_stamp(cpu);
    Fd first = open_event(changes, -1, int(cpu));
    Fd second = first ? open_event(switches, -1, int(cpu)) : Fd();
    if (!second && errno == ENODEV) return false;  // it went offline just now
    check(second.get(), "open a perf event on CPU {} (kvmpt doctor may say why)", cpu);
    PerfRing ring(first, ring_size, changes.sample_id_all);
    control_event(second, PERF_EVENT_IOC_SET_OUTPUT, first.get());
    control_event(first, PERF_EVENT_IOC_ENABLE);
    cpus_.insert_or_assign(cpu, Cpu{std::move(first), std::move(second), std::move(ring), stamp});
    return true;
}

void Sideband::start() {
    for (const auto& [number, cpu] : cpus_) control_event(cpu.switches, PERF_EVENT_IOC_ENABLE);
}

// perf drops a CPU's events for good when it goes offline. Asking them would interrupt the CPU.
std::set<u32> Sideband::follow_hotplug() {
    std::set<u32> fresh;
    for (const u32 cpu : online_cpus()) {
        const bool is_covered =
            cpus_.contains(cpu) && cpus_.at(cpu).online_stamp == online_stamp(cpu);
        if (is_covered || !open(cpu)) continue;
        control_event(cpus_.at(cpu).switches, PERF_EVENT_IOC_ENABLE);
        fresh.insert(cpu);
    }
    return fresh;
}

u64 Sideband::latest_time() const {
    u64 latest = 0;
    for (const auto& [number, cpu] : cpus_) latest = std::max(latest, cpu.ring.latest_time());
    return latest;
}

}  // namespace kvmpt
