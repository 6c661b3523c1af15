// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "model/statistics.h"
#include "recorder/sink.h"

namespace kvmpt {

// Counts exits as they happen, for kvmpt top.
class LiveSink : public Sink {
public:
    struct Counts {
        u64 duration = 0;
        u64 longest_stall = 0;  // be it unfinished, or made of many exits
        Rows rows;
        DiskRows disks;
    };

    explicit LiveSink(u64 interval = 0) : interval_(interval) {}

    [[nodiscard]] bool wants_exits() const override { return true; }
    void on_exit(const Exit& exit) override { counts_.rows[RowKey::of(exit)].add(exit); }
    void on_stall(const Stall& stall) override {
        if (stall.has_latency())
            counts_.longest_stall = std::max(counts_.longest_stall, stall.latency());
    }
    void on_counts(const Rows& rows) override {
        for (const auto& [key, row] : rows) {
            counts_.rows[key].add(row);
            counts_.longest_stall = std::max(counts_.longest_stall, row.latency.max());
        }
    }
    void on_disk_counts(const DiskRows& rows) override { add_rows(counts_.disks, rows); }
    [[nodiscard]] bool wants_counts(u64 now) const override {
        return counts_.duration + now - now_ >= interval_;
    }
    void start(u64 now) override { now_ = now; }
    void tick(u64 now, const OpenStalls& open_stalls) override {
        counts_.duration += now - std::exchange(now_, now);
        open_stalls(counts_.longest_stall, std::bind_front(&LiveSink::on_stall, this));
    }

    [[nodiscard]] bool is_due() const { return counts_.duration >= interval_; }
    // Those since the last call.
    Counts take() { return std::exchange(counts_, {}); }

private:
    Counts counts_;
    u64 interval_, now_ = 0;
};

}  // namespace kvmpt
