// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "base/files.h"
#include "base/periodic.h"
#include "model/catch.h"
#include "model/statistics.h"
#include "recorder/sink.h"

namespace kvmpt {

// Keeps a file for the textfile collector of Prometheus's node_exporter.
class MetricsSink : public Sink {
public:
    // Throws if the file cannot be written. Later failures only make a notice.
    MetricsSink(fs::path path, const Vms& vms, const Losses& losses, std::function<u64()> snapshots,
                std::function<std::vector<Catch>()> open_stalls = {});

    [[nodiscard]] bool wants_exits() const override { return true; }
    void on_exit(const Exit& exit) override { rows_[{exit.vm, 0, exit.reason}].add(exit); }
    void on_counts(const Rows& rows) override {
        for (const auto& [key, row] : rows) rows_[{key.vm, 0, key.reason}].add(row);
    }
    [[nodiscard]] bool wants_counts(u64 now) const override { return timer_.is_due(now); }
    void on_vm_gone(const Vm& vm) override;
    void count(const Catch& stall);
    void tick(u64 now, const OpenStalls&) override;
    void finish(u64 /*now*/) override { update(); }

private:
    struct Stalls {
        u64 count = 0;
        u64 latest = 0;  // when it was counted, on the wall clock
    };

    void forget_old_stalls();
    [[nodiscard]] std::string render_stalls() const;
    [[nodiscard]] std::string render() const;
    [[nodiscard]] fs::path draft() const { return path_.string() + ".new"; }
    void update();

    fs::path path_;
    const Vms& vms_;
    const Losses& losses_;
    std::function<u64()> snapshots_;
    std::function<std::vector<Catch>()> open_stalls_;
    Rows rows_;
    std::map<std::pair<std::string, std::string>, Stalls> stalls_;  // by VM and cause
    Periodic timer_{5 * second};
    bool has_failed_ = false;
};

}  // namespace kvmpt
