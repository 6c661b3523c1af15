// SPDX-License-Identifier: GPL-2.0
// Gives findings their call trees, and lets those refine the causes.
#pragma once

#include "report/finding.h"

namespace kvmpt {

// Of the vCPU and of each notable thread of its chain.
void add_stack_trees(Finding& finding);
// The trace is the finer source, so its trees replace those wherever it has most of their time.
void add_call_trees(std::vector<Finding>& findings, bool with_slices = false);

}  // namespace kvmpt
