// SPDX-License-Identifier: GPL-2.0
#include "sources/exits/row_pool.h"

#include "sources/event_source.h"

namespace kvmpt {

RowPool::RowPool(const Area& area) : area_(area), seen_(area.settings().rows) {
    constexpr u32 no_reason = 0xfffe;
    area.row(0).reason = no_reason;
    for (u32 index = area.settings().rows - 1; index; --index) free_.push_back(u16(index));
}

u16 RowPool::take(const RowKey& key, u32 value) {
    if (free_.empty()) return 0;
    const u16 index = free_.back();
    free_.pop_back();
    area_.row(index) = {.reason = value};
    std::ranges::fill(area_.buckets(index), 0);
    seen_[index] = {.key = key, .buckets = std::vector<u32>(area_.buckets(index).size())};
    return index;
}

void RowPool::give_back(u16 index) {
    seen_[index] = {};
    free_.push_back(index);
}

// A probe may be counting meanwhile. What it has not added yet comes with the next call.
void RowPool::collect(u16 index, const perfdata::Clock& clock, Rows& into) {
    kvmpt_row& shared = area_.row(index);
    Seen& seen = seen_[index];
    const u64 sum = load(shared.sum);
    seen.is_idle = sum == seen.sum;
    if (seen.is_idle) return;

    const std::span<const u32> buckets = area_.buckets(index);
    const auto lowest = u32(std::ranges::mismatch(buckets, seen.buckets).in1 - buckets.begin());
    if (lowest == buckets.size()) return;
    auto highest = u32(buckets.size() - 1);
    while (buckets[highest] == seen.buckets[highest]) --highest;

    Row gain;
    gain.latency.reserve(lowest, highest);
    for (u32 bucket = lowest; bucket <= highest; ++bucket) {
        const u32 count = load(buckets[bucket]);
        gain.latency.add_to_bucket(bucket, count - std::exchange(seen.buckets[bucket], count));
    }
    gain.exits = gain.latency.count();

    const auto gained = [&](const __u64& present, __u64& old) {
        const u64 value = load(present);
        return clock.to_length(value - std::exchange(old, value));
    };
    const u64 latency = clock.to_length(sum - std::exchange(seen.sum, sum));
    const u64 max = clock.to_length(std::atomic_ref(shared.max).exchange(0));
    gain.latency.include(latency, std::max(max, Histogram::lowest_in(highest)));
    const kvmpt_parts& parts = shared.parts;
    gain.split = split_of(
        {gained(parts.vmm, seen.parts.vmm), gained(parts.waiting, seen.parts.waiting),
         gained(parts.blocked, seen.parts.blocked), gained(parts.halt_poll, seen.parts.halt_poll),
         gained(parts.halt_sleep, seen.parts.halt_sleep)},
        latency);
    if (Row& sum_so_far = into[seen.key]; sum_so_far.exits)
        sum_so_far.add(gain);
    else
        sum_so_far = std::move(gain);
}

}  // namespace kvmpt
