// SPDX-License-Identifier: GPL-2.0
// Keeps a perf event for switches and processes on each online CPU.
#include "sources/sideband.h"

namespace kvmpt {

Sideband::Sideband(bool with_code, bool is_monotonic)
    : with_code_(with_code), is_monotonic_(is_monotonic) {
    for (const u32 cpu : online_cpus()) open(cpu);
}

perf_event_attr Sideband::plain_attr() const {
    perf_event_attr attr{
        .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY, .sample_id_all = 1};
    attr.use_clockid = is_monotonic_;
    attr.clockid = is_monotonic_ ? CLOCK_MONOTONIC : 0;
    return attr;
}

bool Sideband::open(u32 cpu) {
    perf_event_attr changes = plain_attr();
    changes.comm = changes.comm_exec = changes.task = 1;
    changes.mmap = changes.mmap2 = changes.build_id = changes.ksymbol = changes.text_poke =
        with_code_;
    // Taken first, so that a CPU that goes and comes meanwhile is opened again.
    const u64 stamp = online_stamp(cpu);
    Fd first = open_event(changes, -1, int(cpu));
    if (!first && errno == ENODEV) return false;  // it went offline just now
    check(first.get(), "open a perf event on CPU {} (kvmpt doctor may say why)", cpu);
    PerfRing ring(first, ring_size, changes.sample_id_all);
    control_event(first, PERF_EVENT_IOC_ENABLE);
    cpus_.insert_or_assign(cpu, Cpu{std::move(first), Fd(), std::move(ring), stamp});
    return true;
}

// Even a disabled event of this kind makes every context switch of the host cost more.
void Sideband::open_switches(u32 number) {
    Cpu& cpu = cpus_.at(number);
    perf_event_attr attr = plain_attr();
    attr.context_switch = 1;
    cpu.switches = open_event(attr, -1, int(number));
    if (!cpu.switches && errno == ENODEV) return;
    check(cpu.switches.get(), "open a perf event on CPU {} (kvmpt doctor may say why)", number);
    control_event(cpu.switches, PERF_EVENT_IOC_SET_OUTPUT, cpu.changes.get());
    control_event(cpu.switches, PERF_EVENT_IOC_ENABLE);
}

void Sideband::start_switches() {
    has_switches_ = true;
    for (const auto& [number, cpu] : cpus_) open_switches(number);
}

// perf drops a CPU's events for good when it goes offline. Asking them would interrupt the CPU.
std::set<u32> Sideband::follow_hotplug() {
    std::set<u32> fresh;
    for (const u32 cpu : online_cpus()) {
        const bool is_covered =
            cpus_.contains(cpu) && cpus_.at(cpu).online_stamp == online_stamp(cpu);
        if (is_covered || !open(cpu)) continue;
        if (has_switches_) open_switches(cpu);
        fresh.insert(cpu);
    }
    return fresh;
}

}  // namespace kvmpt
