// SPDX-License-Identifier: GPL-2.0
#include "model/histogram.h"

#include <cmath>

namespace kvmpt {

void Histogram::grow(u32 bucket) {
    if (counts_.empty()) first_ = bucket;
    if (bucket < first_) {
        counts_.insert(counts_.begin(), first_ - bucket, 0);
        first_ = bucket;
    } else {
        counts_.resize(bucket - first_ + 1);
    }
}

void Histogram::add(const Histogram& other) {
    if (!other.counts_.empty()) reserve(other.first_, other.first_ + u32(other.counts_.size()) - 1);
    for (u32 i = 0; i < other.counts_.size(); ++i)
        counts_[other.first_ - first_ + i] += other.counts_[i];
    count_ += other.count_;
    include(other.sum_, other.max_);
}

u64 Histogram::percentile(double percent) const {
    const auto rank = u64(std::ceil(percent * double(count_) / 100 - 1e-9));
    if (rank >= count_) return max_;
    u64 seen = 0;
    for (const auto& [bucket, count] : buckets())
        if ((seen += count) >= rank)
            return std::min(max_,
                            lowest_in(bucket) + (lowest_in(bucket + 1) - lowest_in(bucket)) / 2);
    return max_;
}

u64 Histogram::count_below(u64 value) const {
    u64 below = 0;
    for (u32 i = 0; i < counts_.size() && first_ + i < bucket_of(value); ++i) below += counts_[i];
    return below;
}

std::vector<std::pair<u32, u64>> Histogram::buckets() const {
    std::vector<std::pair<u32, u64>> used;
    for (u32 i = 0; i < counts_.size(); ++i)
        if (counts_[i]) used.emplace_back(first_ + i, counts_[i]);
    return used;
}

}  // namespace kvmpt
