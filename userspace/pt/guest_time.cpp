// SPDX-License-Identifier: GPL-2.0
#include "pt/guest_time.h"

#include <x86intrin.h>

#include <algorithm>

#include "pt/packets.h"

namespace kvmpt {
namespace {

constexpr size_t clocks_kept = 1 << 16, tsc_payload_size = 7;

}  // namespace

void GuestTime::add(const GuestClock& clock) {
    if (!clock.ratio || (!clocks_.empty() && clocks_.back().offset == clock.offset &&
                         clocks_.back().ratio == clock.ratio))
        return;
    clocks_.push_back(clock);
    if (clocks_.size() > clocks_kept) clocks_.pop_front();
}

// The right clock is the first that gives a time at which it was in use.
std::optional<u64> GuestTime::to_host(u64 guest_tsc) const {
    auto clock = std::ranges::upper_bound(clocks_, last_tsc_, {}, &GuestClock::tsc);
    for (clock -= clock != clocks_.begin() ? 1 : 0; clock != clocks_.end(); ++clock) {
        const u64 at_start =
            u64(__uint128_t(clock->tsc) * clock->ratio >> ratio_shift_) + clock->offset;
        const u64 elapsed = (guest_tsc - at_start) & tsc_packet_mask;
        const __uint128_t tsc =
            clock->tsc + ((__uint128_t(elapsed) << ratio_shift_) + clock->ratio - 1) / clock->ratio;
        const u64 until =
            clock + 1 == clocks_.end() ? clock->tsc + tsc_packet_mask / 4 : clock[1].tsc;
        if (tsc + 1 >= last_tsc_ && tsc <= until) return u64(tsc);
    }
    return {};
}

void GuestTime::on_tsc(u8* payload) {
    u64 tsc = 0;
    memcpy(&tsc, payload, tsc_payload_size);
    if (!in_guest_) {
        last_tsc_ = widen_tsc(tsc, clocks_.empty() ? __rdtsc() : clocks_.back().tsc);
        return;
    }
    // If the entry's record was lost, standing still beats dragging later times along.
    last_tsc_ = to_host(tsc).value_or(last_tsc_);
    memcpy(payload, &last_tsc_, tsc_payload_size);
}

void GuestTime::correct(std::span<u8> trace, bool after_gap) {
    if (after_gap) last_tsc_ = 0;
    bool in_header = false;
    u8* header_tsc = nullptr;  // in a PSB's header, the TSC comes before the PIP that places it
    Packets packets(trace);
    while (const pt_packet* packet = packets.next()) {
        if (packet->type == ppt_psb) in_header = true;
        if (packet->type == ppt_pip) in_guest_ = packet->payload.pip.nr;
        if (packet->type == ppt_tsc) header_tsc = &trace[packets.position() + 1];
        if (packet->type == ppt_psbend || packet->type == ppt_ovf) in_header = false;
        if (header_tsc && !in_header) on_tsc(std::exchange(header_tsc, nullptr));
    }
}

}  // namespace kvmpt
