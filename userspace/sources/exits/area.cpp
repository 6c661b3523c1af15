// SPDX-License-Identifier: GPL-2.0
#include "sources/exits/area.h"

#include <sys/mman.h>

#include <ranges>

#include "base/error.h"

namespace kvmpt {

Mapping map_shared(int fd, u64 size, u64 offset) {
    Mapping mapping(fd, size, PROT_READ | PROT_WRITE, offset);
    check(mapping ? 0 : -1, "map the memory of the records");
    return mapping;
}

Area::Area(const kvmpt_settings& settings, u32 cpus, Mapping tables, Mapping rings)
    : settings_(settings),
      tables_(std::move(tables)),
      rings_(std::move(rings)),
      reported_drops_(cpus) {}

Area::Area(const kvmpt_settings& settings, u32 cpus, Fd file_of_module)
    : Area(settings, cpus, map_shared(file_of_module.get(), kvmpt_area_size(&settings, cpus)), {}) {
    file_of_module_ = std::move(file_of_module);
    follow_hotplug();
}

void Area::follow_hotplug() {
    if (!file_of_module_) return;
    const u64 size = u64(cpus()) * settings_.ring_slots * sizeof(kvmpt_record);
    rings_ = map_shared(file_of_module_.get(), size, kvmpt_area_size(&settings_, cpus()));
}

void Area::read(const std::function<void(const Batch&)>& take) {
    // Its events still fit the CPU's cache when they are written, and the ring gets room early.
    constexpr u64 longest_batch = 2048;
    const u64 slots = settings_.ring_slots;
    for (u32 number = 0; number < cpus(); ++number) {
        kvmpt_cpu& shared = cpu(number);
        const u64 head = load(shared.head), dropped = load(shared.dropped);
        while (shared.tail < head || dropped != reported_drops_[number]) {
            const u64 tail = shared.tail, first = tail % slots;
            const u64 count = std::min({head - tail, slots - first, longest_batch});
            take({number, tail, dropped, load(shared.dropped_exits),
                  rings_.bytes().subspan((number * slots + first) * sizeof(kvmpt_record),
                                         count * sizeof(kvmpt_record))});
            reported_drops_[number] = dropped;
            store(shared.tail, tail + count);
        }
    }
}

std::vector<ContextSwitch> Area::switches(const perfdata::Clock& clock, u32 number, Interval when,
                                          u64 most) const {
    if (number >= cpus()) return {};
    const auto switch_at = [&](u64 position) {
        return at<kvmpt_switch>(kvmpt_switch_offset(&settings_, number, position));
    };
    const u64 head = load(cpu(number).switches);
    // The oldest are the next to be overwritten.
    const u64 oldest = head - std::min<u64>(head, KVMPT_SWITCHES * 7 / 8);
    const auto first_after = [&](u64 time) {
        const auto all = std::views::iota(oldest, head);
        const auto later = std::ranges::partition_point(
            all, [&](u64 position) { return clock.to_time(switch_at(position).time) <= time; });
        return later == all.end() ? head : *later;
    };
    const u64 end = first_after(when.end);
    const u64 first = std::max(first_after(when.begin), end - std::min(end, most));

    std::vector<ContextSwitch> found;
    for (u64 position = first > oldest ? first - 1 : oldest; position < end; ++position) {
        const kvmpt_switch one = switch_at(position);
        std::atomic_thread_fence(std::memory_order_acquire);
        if (load(cpu(number).switches) - position >= KVMPT_SWITCHES) continue;
        found.push_back({clock.to_time(one.time), one.previous_tid, one.tid, one.previous_pid,
                         one.pid, one.was_preempted != 0});
    }
    return found;
}

}  // namespace kvmpt
