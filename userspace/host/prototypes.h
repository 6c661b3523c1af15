// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "base/files.h"

namespace kvmpt {

// Checks the module's probes against the BTF in `directory`, and returns the first difference.
// The module does so too as it loads, but can tell only the kernel's log.
std::string compare_prototypes(const fs::path& directory);
// Whether BPF's ring buffer has a lock that can sleep, as it had in older real-time kernels.
bool can_ring_lock_sleep(const fs::path& directory);

}  // namespace kvmpt
