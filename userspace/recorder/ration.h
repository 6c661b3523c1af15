// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <array>
#include <unordered_map>

#include "base/periodic.h"

namespace kvmpt {

// A vCPU has one stall of this length a second at most.
constexpr u64 shortest_freeze = 1 * second;

// Shares out what stalls may not have without end, such as stacks or lines in the journal. Stalls
// compete only with those of about their own length, and no VM can use up the share of another.
class Ration {
public:
    // For each range of lengths, the host gets `burst` at once and then one in each `period`.
    // One VM gets a third of that at most.
    Ration(u64 burst, u64 period) : burst_(double(burst)), period_(period) {}

    bool admit(u32 vm, u64 length, u64 now);

private:
    struct Debt {
        double tokens = 0;
        u64 time = 0;

        void repay(u64 now, u64 period);
    };
    struct Debtor {
        Debt debt;
        u64 last_asked = 0;
    };
    struct Range {
        Debt host;
        std::unordered_map<u32, Debtor> vms;
        Periodic sweep_timer{1 * second};
    };

    void sweep(Range& range, u64 now, u64 vms_period) const;

    double burst_;
    u64 period_;
    // Up to 2 ms, 8 ms, 32 ms, 128 ms, 512 ms and 1 s; and longer.
    std::array<Range, 7> ranges_;
};

}  // namespace kvmpt
