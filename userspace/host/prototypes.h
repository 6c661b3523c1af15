// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "base/files.h"

namespace kvmpt {

// Kernel headers omit the prototypes of KVM's tracepoints, so no compiler checks the module's
// probes. This checks them against the BTF in `directory`, and returns the first difference.
std::string compare_prototypes(const fs::path& directory);

}  // namespace kvmpt
