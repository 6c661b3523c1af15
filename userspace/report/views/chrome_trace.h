// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <cstdio>

#include "report/finding.h"
#include "report/query.h"

namespace kvmpt {

// Writes the selected exits in the Chrome trace format, with a process for each VM and a thread for
// each vCPU, and the findings' calls within them and chains beside them. Returns how many exits it
// wrote.
u64 write_chrome_trace(FILE* out, Query& query, const std::vector<Finding>& findings);

}  // namespace kvmpt
