// SPDX-License-Identifier: GPL-2.0
#include "sources/exits/area.h"

#include <sys/mman.h>

#include <bit>
#include <ranges>

#include "base/error.h"
#include "model/histogram.h"
#include "sources/event_source.h"

namespace kvmpt {
namespace {

// 2 MiB a CPU: at 100,000 exits a second, the recorder may be away for 160 ms or more.
constexpr u64 most_ring_slots = 1 << 16;
// Where they hold only stalls and the first exits of new threads, all rings share 64 MiB.
constexpr u64 counting_slots = 1 << 21, least_ring_slots = 1 << 13;
constexpr u64 threads_for_each_cpu = 16, least_threads = 512, rows_for_each_thread = 8;
// This keeps a row within a page.
constexpr u64 longest_quick = 1 * second;
// A guest that waits for a page still takes a tick this often.
constexpr u64 page_patience = 100 * millisecond;

}  // namespace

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

kvmpt_settings settings_for(u32 options, const std::optional<Counting>& counting,
                            const perfdata::Clock& clock, u64 cpus) {
    kvmpt_settings settings{KVMPT_AREA_VERSION, options, most_ring_slots};
    if (!counting) return settings;
    const auto ticks = [&](u64 time) { return clock.to_tsc(clock.zero + time); };
    const u64 quick = std::min(counting->threshold, longest_quick);
    const bool is_counted = !(options & (KVMPT_WANT_GUEST_STATE | KVMPT_WANT_GUEST_CLOCK));
    const u64 threads = std::bit_ceil(std::max(least_threads, cpus * threads_for_each_cpu));
    if (is_counted)
        settings.ring_slots =
            std::clamp(std::bit_floor(counting_slots / cpus), least_ring_slots, most_ring_slots);
    settings.threads = is_counted ? std::min<u64>(threads, KVMPT_MAX_TABLE) : 4;
    settings.rows = is_counted ? std::min<u64>(threads * rows_for_each_thread, KVMPT_MAX_TABLE) : 4;
    settings.row_size =
        round_up(sizeof(kvmpt_row) + (Histogram::bucket_of(quick) + 1) * sizeof(u32), 64);
    settings.mult = (clock.mult << KVMPT_CLOCK_SHIFT) >> clock.shift;
    settings.crossing = ticks(crossing);
    settings.longest_quick = ticks(quick);
    settings.shortest_storm = ticks(counting->threshold);
    settings.page_patience = ticks(std::max(page_patience, counting->threshold));
    return settings;
}

void share_rings(kvmpt_settings& settings, u64 cpus, u64 more_cpus) {
    settings.ring_slots =
        std::max(std::bit_floor(settings.ring_slots * cpus / more_cpus), least_ring_slots);
}

}  // namespace kvmpt
