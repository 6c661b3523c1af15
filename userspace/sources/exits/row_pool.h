// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "model/statistics.h"
#include "perfdata/format.h"
#include "sources/exits/area.h"

namespace kvmpt {

// Gives out the rows in which the probes count, and reads them.
class RowPool {
public:
    explicit RowPool(const Area& area);

    // Returns the row's index, or 0 if none is left. `value` is that of the exit's record.
    u16 take(const RowKey& key, u32 value);
    // No probe may use the row any more.
    void give_back(u16 index);
    // Adds what the row has gained since the last call.
    void collect(u16 index, const perfdata::Clock& clock, Rows& into);
    // Whether it had gained nothing at the last collect().
    [[nodiscard]] bool is_idle(u16 index) const { return seen_[index].is_idle; }
    [[nodiscard]] bool are_scarce() const { return free_.size() < seen_.size() / 2; }

private:
    // As it was at the last collect().
    struct Seen {
        RowKey key;
        u64 sum = 0;
        kvmpt_parts parts{};
        std::vector<u32> buckets;
        bool is_idle = false;
    };

    const Area& area_;
    std::vector<u16> free_;
    std::vector<Seen> seen_;
};

}  // namespace kvmpt
