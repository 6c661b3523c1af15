// SPDX-License-Identifier: GPL-2.0
#include "recorder/ration.h"

#include <algorithm>
#include <bit>

namespace kvmpt {

void Ration::Debt::repay(u64 now, u64 period) {
    if (now <= time) return;
    tokens = std::max(0.0, tokens - double(now - time) / double(period));
    time = now;
}

bool Ration::admit(u32 vm, u64 length, u64 now) {
    Range& range = length >= shortest_freeze ? ranges_.back()
                                             : ranges_[std::bit_width(length / millisecond) / 2];
    // Together, the VMs that are in debt earn half of what the host does. The rest is for others.
    const u64 vms_period = period_ * std::max<u64>(3, 2 * range.vms.size());
    if (range.sweep_timer.fire(now)) {
        for (auto& [serial, debt] : range.vms) debt.repay(now, vms_period);
        std::erase_if(range.vms, [](const auto& one) { return one.second.tokens == 0; });
    }
    Debt& own = range.vms[vm];
    own.repay(now, vms_period);
    range.host.repay(now, period_);

    // The more a VM has had, the more it must leave.
    const double left = burst_ - range.host.tokens - 1;
    if (own.tokens + 1 > burst_ / 3 || left < 2 * own.tokens) return false;
    ++own.tokens;
    ++range.host.tokens;
    return true;
}

}  // namespace kvmpt
