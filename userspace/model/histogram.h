// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <bit>
#include <vector>

#include "base/types.h"

namespace kvmpt {

// Latencies in 32 buckets per power of two, so a percentile is within 1.6% of the true value.
// The numbering of buckets is stored in files.
class Histogram {
public:
    static constexpr u32 bucket_count = 60 * 32;

    static u32 bucket_of(u64 value) {
        const u32 shift = std::bit_width(value | 63) - 6;
        return shift * 32 + u32(value >> shift);
    }
    static u64 lowest_in(u32 bucket) {
        return bucket < 64 ? bucket : u64(32 + bucket % 32) << (bucket / 32 - 1);
    }

    void add(u64 value) {
        add_to_bucket(bucket_of(value), 1);
        include(value, value);
    }
    void add(const Histogram& other);
    void add_to_bucket(u32 bucket, u64 count) {
        if (bucket - first_ >= counts_.size()) grow(bucket);
        counts_[bucket - first_] += count;
        count_ += count;
    }
    // Makes room for these buckets and all between them.
    void reserve(u32 lowest, u32 highest) {
        add_to_bucket(highest, 0);
        add_to_bucket(lowest, 0);
    }
    // Notes the sum and the maximum of values that went in by bucket.
    void include(u64 sum, u64 max) {
        sum_ += sum;
        max_ = std::max(max_, max);
    }

    [[nodiscard]] u64 count() const { return count_; }
    [[nodiscard]] u64 sum() const { return sum_; }
    [[nodiscard]] u64 max() const { return max_; }
    [[nodiscard]] u64 percentile(double percent) const;
    // Exact where `value` is a power of two.
    [[nodiscard]] u64 count_below(u64 value) const;
    // The buckets that hold anything, with their counts.
    [[nodiscard]] std::vector<std::pair<u32, u64>> buckets() const;

private:
    void grow(u32 bucket);

    u32 first_ = 0;
    std::vector<u64> counts_;
    u64 count_ = 0, sum_ = 0, max_ = 0;
};

}  // namespace kvmpt
