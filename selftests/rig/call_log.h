// SPDX-License-Identifier: GPL-2.0
// The model's own record of the control flow that it traced, as a file of these.
#pragma once

#include <cstdint>

struct LoggedBranch {
    enum Kind : uint8_t { jump, call, ret, far, interrupt, trace_begins, trace_ends };

    uint64_t from, to;
    uint64_t tsc : 56, cpu : 4, kind : 4;

    // Short direct jumps are most of all branches, and seldom leave a function. They are left out.
    static constexpr uint64_t shortest_jump = 130;
};
