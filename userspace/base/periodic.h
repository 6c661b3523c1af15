// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "base/types.h"

namespace kvmpt {

// Says when something that is done every so often is due.
class Periodic {
public:
    explicit Periodic(u64 period) : period_(period) {}

    void start(u64 now) { last_ = now; }
    [[nodiscard]] bool is_due(u64 now) const { return now >= last_ + period_; }
    // If it is due, a new period starts.
    bool fire(u64 now) {
        if (!is_due(now)) return false;
        start(now);
        return true;
    }

private:
    u64 period_, last_ = 0;
};

}  // namespace kvmpt
