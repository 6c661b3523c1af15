// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <map>

#include "model/exit.h"
#include "model/histogram.h"

namespace kvmpt {

struct RowKey {
    u32 vm = 0;
    u16 vcpu = 0;
    Reason reason;

    static RowKey of(const HostTime& exit) { return {exit.vm, exit.vcpu, exit.reason}; }
    auto operator<=>(const RowKey&) const = default;
};

// A group of exits. All but `exits` covers only the paired ones.
struct Row {
    u64 exits = 0;
    Histogram latency;
    TimeSplit split;

    // Exits a second.
    [[nodiscard]] double rate(u64 duration) const {
        return duration ? double(exits) * second / double(duration) : 0;
    }
    void add(const Exit& exit) {
        ++exits;
        if (!exit.is_paired()) return;
        latency.add(exit.latency());
        split.add(exit.split);
    }
    void add(const Row& other) {
        exits += other.exits;
        latency.add(other.latency);
        split.add(other.split);
    }
};

using Rows = std::map<RowKey, Row>;

template <typename AnyRows>
void add_rows(AnyRows& to, const AnyRows& more) {
    for (const auto& [key, row] : more) to[key].add(row);
}

}  // namespace kvmpt
