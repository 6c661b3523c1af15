// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "model/event.h"
#include "perfdata/format.h"

namespace kvmpt {

// The kernel's records after an exit. Most are of the same vCPU, and a recording that takes them as
// they are costs half of what one does that is given events.
struct Repeats {
    Event exit;
    u32 token = 0;  // stands for its VM in the records
    perfdata::Clock clock;
    Bytes records;  // whoever takes some removes them from the front
    u64 exits_taken = 0;
};

}  // namespace kvmpt
