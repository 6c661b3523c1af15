// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "base/files.h"
#include "base/periodic.h"
#include "base/terminal.h"
#include "base/worker.h"
#include "model/statistics.h"
#include "recorder/cases.h"
#include "recorder/sink.h"

namespace kvmpt {

// Keeps a file for the textfile collector of Prometheus's node_exporter.
class MetricsSink : public Sink {
public:
    // Any function may be empty.
    struct Options {
        fs::path path;
        std::function<u64()> snapshots, exits_without_slot;
        const Cases* cases = nullptr;
        std::function<void(const std::string&)> tell = print_notice;
        // The file's disk may hang, so it is written on a thread, unless this defers that.
        std::launch launch = std::launch::async;
    };

    // Throws unless that is a place for the file. A write that fails only makes a notice.
    static void require_place(const fs::path& path);

    MetricsSink(const Vms& vms, const Losses& losses, Options options);

    [[nodiscard]] bool wants_exits() const override { return true; }
    void on_exit(const Exit& exit) override { rows_[{exit.vm, 0, exit.reason}].add(exit); }
    void on_counts(const Rows& rows) override {
        for (const auto& [key, row] : rows) rows_[{key.vm, 0, key.reason}].add(row);
    }
    void on_disk_counts(const DiskRows& rows) override;
    [[nodiscard]] bool wants_counts(u64 now) const override { return timer_.is_due(now); }
    void on_vm_gone(const Vm& vm) override;
    void count(const CatchNews& news);
    void start(u64 now) override { now_ = now; }
    void tick(u64 now, const OpenStalls&) override;
    void finish(u64 /*now*/) override;

private:
    struct Stalls {
        u64 count = 0, time = 0;
        u64 latest = 0;   // when the count grew, on the wall clock
        u64 changed = 0;  // when either grew, on the recorder's
    };

    void forget_old_stalls();
    [[nodiscard]] std::string render_stalls() const;
    [[nodiscard]] std::string render_disks() const;
    [[nodiscard]] std::string render() const;
    void write(const std::string& text);
    void update();

    const Vms& vms_;
    const Losses& losses_;
    Options options_;
    Rows rows_;
    DiskRows disks_;
    std::map<std::pair<std::string, std::string>, Stalls> stalls_;  // by VM and cause
    u64 now_ = 0;
    Periodic timer_{5 * second};
    bool has_failed_ = false;  // only the writer uses it
    Worker writer_;
};

}  // namespace kvmpt
