// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <memory>
#include <set>
#include <unordered_map>

#include "sources/kernel/probes.h"

namespace kvmpt {

using SharedStack = std::shared_ptr<const RawStack>;

// The latest raw stacks, within a budget.
class StackBuffer {
public:
    void add(RawStack stack);
    // Forgets those before `time`, but for the threads of these processes.
    void forget_before(u64 time, const std::set<u32>& kept_pids);
    [[nodiscard]] const std::vector<SharedStack>& of(u32 tid) const {
        return find_or_empty(threads_, tid);
    }

private:
    void erase_if(const auto& is_unwanted);
    void thin_out();

    std::unordered_map<u32, std::vector<SharedStack>> threads_;
    u64 bytes_ = 0;
};

}  // namespace kvmpt
