// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "sources/exits/area.h"

namespace kvmpt {

// What makes the records in the kernel, from its creation on: the module, or BPF programs.
class Tap {
public:
    virtual ~Tap() = default;

    // Null where the records come another way, and are never counted.
    virtual Area* area() = 0;
    // Passes on every record that is complete now.
    virtual void read(const std::function<void(const Batch&)>& take) { area()->read(take); }
    virtual void follow_hotplug() {}
    // How many records were never made, so far.
    [[nodiscard]] virtual u64 misses() const { return 0; }
};

}  // namespace kvmpt
