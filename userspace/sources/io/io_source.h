// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <set>

#include "model/io_sample.h"
#include "model/vm.h"

namespace kvmpt {

// What looks at the VMs' I/O: the live host, or a replay of it.
class IoSource {
public:
    // How often each VM is looked at. A request that is older than this is worth a closer look.
    static u64 period_for(u64 threshold) {
        return std::clamp(threshold / 5, 10 * millisecond, 200 * millisecond);
    }

    virtual ~IoSource() = default;

    virtual void add(const Vm&) {}
    // Of each VM that is due, and of each suspect, by their serials. A suspect's has details.
    virtual std::vector<IoSample> sample(const std::set<u32>& suspects) = 0;
    // These two give what is new since their last call.
    virtual DiskRows take_counts() { return {}; }
    virtual std::vector<UnseenIo> take_unseen() { return {}; }
};

}  // namespace kvmpt
