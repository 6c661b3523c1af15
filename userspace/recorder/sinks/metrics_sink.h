// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <unordered_map>

#include "base/files.h"
#include "store/notes.h"

namespace kvmpt {

// A file for the textfile collector of Prometheus's node_exporter.
class Metrics {
public:
    explicit Metrics(fs::path path) : path_(std::move(path)) {}

    void add(const Exit& exit) { rows_[{exit.vm, 0, exit.reason}].add(exit); }
    void forget(const Vm& vm);
    [[nodiscard]] std::string render(const std::unordered_map<u32, Vm>& vms, u64 snapshots,
                                     const Losses& losses) const;
    // The collector never sees half a file.
    void publish(const std::string& text) const;

private:
    fs::path path_;
    Rows rows_;
};

}  // namespace kvmpt
