// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <map>

#include "exits/exit.h"
#include "exits/histogram.h"

namespace kvmpt {

struct RowKey {
    u32 vm = 0;
    u16 vcpu = 0;
    Reason reason;

    static RowKey of(const Exit& exit) { return {exit.vm, exit.vcpu, exit.reason}; }
    auto operator<=>(const RowKey&) const = default;
};

// A group of exits. All but `exits` covers only the paired ones.
struct Row {
    u64 exits = 0;
    Histogram latency;
    TimeSplit split;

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

// Keeps the exits with the highest latency.
class Slowest {
public:
    explicit Slowest(size_t limit) : limit_(limit) {}

    [[nodiscard]] bool would_keep(const Exit& exit) const {
        return exit.has_latency() && limit_ && (exits_.size() < limit_ || exit.latency() > exits_.rbegin()->first);
    }
    void add(const Exit& exit) {
        if (!would_keep(exit)) return;
        exits_.emplace(exit.latency(), exit);
        if (exits_.size() > limit_) exits_.erase(std::prev(exits_.end()));
    }
    // The slowest first.
    [[nodiscard]] std::vector<Exit> exits() const {
        std::vector<Exit> list;
        for (const auto& [latency, exit] : exits_) list.push_back(exit);
        return list;
    }

private:
    size_t limit_;
    std::multimap<u64, Exit, std::greater<>> exits_;
};

}  // namespace kvmpt
