// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <vector>

#include "base/interval.h"
#include "model/event.h"
#include "model/wait.h"

namespace kvmpt {

// A part of the time that a resource was waited for, and who had it then.
struct Hold {
    Interval when;
    std::optional<u32> tid;  // empty if that is not known; 0 is the idle task
};

// Who ran on one CPU.
struct CpuHistory {
    std::vector<ContextSwitch> switches;  // in order
    std::optional<u32> running;           // after the last of them
    u64 known_since = 0;                  // earlier switches may be missing

    // They cover `when` with no hole.
    [[nodiscard]] std::vector<Hold> holders(Interval when) const;
    [[nodiscard]] Party longest_holder(Interval when) const;
};

}  // namespace kvmpt
