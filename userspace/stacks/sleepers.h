// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "stacks/captures.h"

namespace kvmpt {

// Reads the user stacks of threads that are still in the sleep in which they were captured, and
// who holds the mutex that each may wait for. This can wait for their process's memory map.
std::vector<Capture> read_sleepers(const std::vector<probe_capture>& sleepers);

}  // namespace kvmpt
