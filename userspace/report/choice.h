// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "report/finding.h"
#include "report/query.h"

namespace kvmpt {

// Which stalls are to be shown one by one: those with these ids, or else the slowest.
struct Choice {
    std::vector<std::string> ids;
    u32 slowest = 0;
    bool takes_quick_exits = false;  // those that a flight recording has around its catches
};

// Finds them, with their call trees. Throws if an id is not in the recording.
std::vector<Finding> explain_chosen(Query& query, const Choice& choice, bool with_slices = false);

}  // namespace kvmpt
