// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <map>
#include <vector>

#include "base/interval.h"
#include "model/exit.h"

namespace kvmpt {

// The stretches of each CPU's time whose trace is to be saved.
class Windows {
public:
    void add(u32 cpu, u64 begin, u64 end) { cpus_[cpu].push_back({begin, end}); }
    // Its stays on a CPU, but for those that were over before `since`.
    void add(const HostTime& stall, u64 since);
    // A few for each CPU, in order. Those that are the closest together are joined.
    [[nodiscard]] std::map<u32, std::vector<Interval>> joined() const;

private:
    std::map<u32, std::vector<Interval>> cpus_;
};

}  // namespace kvmpt
