// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <string>
#include <vector>

namespace kvmpt {

// Runs stock perf with exclude_guest on its PT events, and returns its exit status.
int run_wrapped_perf(const std::vector<std::string>& arguments);

}  // namespace kvmpt
