// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <deque>
#include <optional>

#include "model/reasons.h"

namespace kvmpt {

// Rewrites the TSC packets that one CPU emitted inside guests, so that they hold the host's TSC.
class GuestTime {
public:
    explicit GuestTime(u8 isa) : ratio_shift_(isa == isa_vmx ? 48 : 32) {}

    void add(const GuestClock& clock);
    // The trace is whole packets. After a gap, it starts with a PSB.
    void correct(std::span<u8> trace, bool after_gap);

private:
    void on_tsc(u8* payload);
    [[nodiscard]] std::optional<u64> to_host(u64 guest_tsc) const;

    u32 ratio_shift_;
    std::deque<GuestClock> clocks_;  // each differs from the one before it
    u64 last_tsc_ = 0;
    bool in_guest_ = false;
};

}  // namespace kvmpt
