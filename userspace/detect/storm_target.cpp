// SPDX-License-Identifier: GPL-2.0
#include "detect/storm_target.h"

namespace kvmpt {

void StormTarget::add(const GuestState& state) {
    const Event& exit = state.exit;
    if (exit.tid != storm_.tid || exit.time < storm_.begin || exit.time > storm_.end) return;
    if (Reason::of(exit) != storm_.reason) return;
    ++exits_;
    // Both vendors have the port in these bits.
    if (storm_.reason.is_port_io())
        ++counts_[{Storm::Target::port, u16(state.qualification >> 16)}];
    if (state.has_fault) ++counts_[{Storm::Target::address, state.gpa}];
}

void StormTarget::conclude() {
    const auto most = std::ranges::max_element(counts_, {}, [](auto& one) { return one.second; });
    if (most == counts_.end() || 3 * most->second < exits_) return;
    std::tie(storm_.storm()->target, storm_.storm()->address) = most->first;
}

}  // namespace kvmpt
