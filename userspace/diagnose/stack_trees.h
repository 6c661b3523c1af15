// SPDX-License-Identifier: GPL-2.0
// Call trees from a chain's stacks.
#pragma once

#include "diagnose/evidence.h"

namespace kvmpt {

// Where a tree's time is, its waits aside.
struct SelfTimes {
    TimeSplit code;
    u64 gaps = 0;

    explicit SelfTimes(const Call& tree) { add(tree); }
    void add(const Call& call);
    [[nodiscard]] u64 on_cpu() const { return code.total() + gaps; }
};

// Empty if none stands out.
std::string busiest_function(const Call& tree);

// Of all that one thread did in these hops, and in those behind them. Its time on the CPU is in
// the phase that its stacks show.
Call tree_of_thread(u32 tid, const std::vector<Hop>& hops, const Evidence& evidence,
                    const AbsenceNamer& name_absence);

// A trace shows only the callers that were returned to, and none of a sleep whose trace was lost.
// This adds the others, where a stack of the thread's has them.
void add_callers(Call& tree, u32 tid, const Evidence& evidence);

}  // namespace kvmpt
