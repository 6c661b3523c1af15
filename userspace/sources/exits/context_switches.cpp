// SPDX-License-Identifier: GPL-2.0
#include "sources/exits/context_switches.h"

#include <ranges>

namespace kvmpt {

std::vector<ContextSwitch> context_switches(const Area& area, const perfdata::Clock& clock, u32 cpu,
                                            Interval when, u64 most) {
    if (cpu >= area.cpus()) return {};
    const u64 head = load(area.cpu(cpu).switches);
    // The oldest are the next to be overwritten.
    const u64 oldest = head - std::min<u64>(head, KVMPT_SWITCHES * 7 / 8);
    const auto first_after = [&](u64 time) {
        const auto all = std::views::iota(oldest, head);
        const auto later = std::ranges::partition_point(all, [&](u64 position) {
            return clock.to_time(area.context_switch(cpu, position).time) <= time;
        });
        return later == all.end() ? head : *later;
    };
    const u64 end = first_after(when.end);
    const u64 first = std::max(first_after(when.begin), end - std::min(end, most));

    std::vector<ContextSwitch> switches;
    for (u64 position = first > oldest ? first - 1 : oldest; position < end; ++position) {
        const kvmpt_switch one = area.context_switch(cpu, position);
        std::atomic_thread_fence(std::memory_order_acquire);
        if (load(area.cpu(cpu).switches) - position >= KVMPT_SWITCHES) continue;
        switches.push_back({clock.to_time(one.time), one.previous_tid, one.tid, one.previous_pid,
                            one.pid, one.was_preempted != 0});
    }
    return switches;
}

}  // namespace kvmpt
