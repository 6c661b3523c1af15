// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <map>
#include <vector>

#include "model/exit.h"

namespace kvmpt {

// The stretches of each CPU's time whose trace is to be saved.
class Windows {
public:
    struct Window {
        u64 begin = 0, end = 0;
    };

    void add(u32 cpu, u64 begin, u64 end) { cpus_[cpu].push_back({begin, end}); }
    // Its stays on a CPU, but for those that were over before `since`.
    void add(const HostTime& stall, u64 since);
    // A few for each CPU, in order. Those that are the closest together are joined.
    [[nodiscard]] std::map<u32, std::vector<Window>> joined() const;

private:
    std::map<u32, std::vector<Window>> cpus_;
};

}  // namespace kvmpt
