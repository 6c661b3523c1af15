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

// A VM that has long been silent may be gone, and its debt would slow the others' for ever.
void Ration::sweep(Range& range, u64 now, u64 vms_period) const {
    const u64 longest_silence = u64(burst_) * period_;
    for (auto& [serial, vm] : range.vms) vm.debt.repay(now, vms_period);
    std::erase_if(range.vms, [&](const auto& one) {
        const Debtor& vm = one.second;
        return vm.debt.tokens == 0 || now > vm.last_asked + longest_silence;
    });
}

bool Ration::admit(u32 vm, u64 length, u64 now) {
    Range& range = length >= shortest_freeze ? ranges_.back()
                                             : ranges_[std::bit_width(length / millisecond) / 2];
    // Together, the VMs that are in debt earn half of what the host does. The rest is for others.
    const u64 vms_period = period_ * std::max<u64>(3, 2 * range.vms.size());
    if (range.sweep_timer.fire(now)) sweep(range, now, vms_period);
    auto& [own, last_asked] = range.vms[vm];
    last_asked = now;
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
