// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <set>

#include "base/interval.h"
#include "sources/io/io_probes.h"

namespace kvmpt::qemu {

// All of a process's addresses that are not its guest's RAM. None if there are no slots.
std::vector<Interval> outside_guest(std::span<const io_memory_slot> slots);

bool is_within(std::span<const Interval> gaps, u64 address, u64 size);

// Looks for the arrays of virtio queues in a VMM's memory, a little at a time.
class Search {
public:
    Search(IoProbes& probes, const io_task& vm) : probes_(probes), vm_(vm) {}

    // Returns whether it is over.
    bool step();
    [[nodiscard]] const std::set<u64>& found() const { return found_; }

private:
    IoProbes& probes_;
    io_task vm_;
    u64 reached_ = 0;
    std::set<u64> found_;
};

}  // namespace kvmpt::qemu
