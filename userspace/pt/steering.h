// SPDX-License-Identifier: GPL-2.0
// Without the module, the kernel's own aux_pause keeps guests out of the trace: two tracepoint
// events in each PT event's group pause and resume it.
#pragma once

#include "base/files.h"
#include "pt/pt_unit.h"

namespace kvmpt {

// Why that cannot be done on this host; empty if it can.
std::string obstacle_to_steering(const PtUnit& unit);

class Steering {
public:
    // Adds the two to the group of `pt`, which must be disabled. Throws if it cannot.
    Steering(const Fd& pt, u32 cpu);

    // A BPF program on kvm_entry can keep that tracepoint from perf's events, and so undo the
    // pause.
    [[nodiscard]] bool is_sure() const;

private:
    Fd pause_, resume_;
};

}  // namespace kvmpt
