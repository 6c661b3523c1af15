// SPDX-License-Identifier: GPL-2.0
// Sizes what the probes share with us.
#include "sources/exits/settings.h"

#include <bit>

#include "model/histogram.h"
#include "sources/event_source.h"

namespace kvmpt {
namespace {

// 2 MiB a CPU: at 100,000 exits a second, the recorder may be away for 160 ms or more.
constexpr u64 most_ring_slots = 1 << 16;
// Where they hold only stalls and the first exits of new threads, all rings share 64 MiB.
constexpr u64 counting_slots = 1 << 21, least_ring_slots = 1 << 13;
constexpr u64 threads_for_each_cpu = 16, least_threads = 512, rows_for_each_thread = 4;
// This keeps a row within a page.
constexpr u64 longest_quick = 1 * second;
// A guest that waits for a page still takes a tick this often.
constexpr u64 page_patience = 100 * millisecond;

}  // namespace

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

}  // namespace kvmpt
