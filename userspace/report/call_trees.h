// SPDX-License-Identifier: GPL-2.0
// Gives findings the call trees of the trace, and lets those refine the causes.
#pragma once

#include "report/finding.h"

namespace kvmpt {

// The trace is the finer source, so its trees replace those of the stacks wherever it has most of
// their time.
void add_call_trees(std::vector<Finding>& findings, bool with_slices = false);

}  // namespace kvmpt
