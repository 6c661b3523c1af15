// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <set>

#include "base/types.h"

namespace kvmpt {

// What to record. An empty set means all.
struct Target {
    std::set<u32> pids, cpus;

    [[nodiscard]] bool has_cpu(u32 cpu) const { return cpus.empty() || cpus.contains(cpu); }
};

}  // namespace kvmpt
