// SPDX-License-Identifier: GPL-2.0
#include "sources/sideband.h"

#include "base/units.h"

namespace kvmpt {

std::set<u32> online_cpus() { return parse_cpus(read_line("/sys/devices/system/cpu/online")); }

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
    Fd first = open_event(changes, -1, int(cpu));
    Fd second = first ? open_event(switches, -1, int(cpu)) : Fd();
    if (!second && errno == ENODEV) return false;  // it went offline just now
    check(second.get(), "open a perf event on CPU {} (kvmpt doctor may say why)", cpu);
    PerfRing ring(first, ring_size, changes.sample_id_all);
    control_event(second, PERF_EVENT_IOC_SET_OUTPUT, first.get());
    control_event(first, PERF_EVENT_IOC_ENABLE);
    cpus_.insert_or_assign(cpu, Cpu{std::move(first), std::move(second), std::move(ring)});
    return true;
}

void Sideband::start() {
    for (const auto& [number, cpu] : cpus_) control_event(cpu.switches, PERF_EVENT_IOC_ENABLE);
}

std::set<u32> Sideband::follow_hotplug() {
    std::set<u32> fresh;
    for (const u32 cpu : online_cpus())
        // perf drops a CPU's events for good when it goes offline.
        if (!(cpus_.contains(cpu) && is_counting(cpus_.at(cpu).changes)) && open(cpu))
            fresh.insert(cpu);
    if (!fresh.empty()) start();
    return fresh;
}

}  // namespace kvmpt
