// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <map>

#include "model/stall.h"

namespace kvmpt {

// Adds up the stalls that get no evidence: for each VM, those that spent their time alike.
class Sums {
public:
    void add(const Stall& stall);
    // Those that are complete. With `now` as forever, all are.
    std::vector<Stall> take(u64 now);
    [[nodiscard]] u64 stalls() const { return stalls_; }

private:
    struct Sum {
        std::optional<Stall> longest;
        u64 due = 0, period = 0;
    };

    std::map<std::tuple<u32, Phase, size_t>, Sum> sums_;  // by VM, longest phase and subject
    u64 stalls_ = 0;
};

// The longer of the two, standing for both.
Stall sum_of(const std::optional<Stall>& sum, const Stall& more);

}  // namespace kvmpt
