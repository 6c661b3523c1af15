// SPDX-License-Identifier: GPL-2.0
// PT at the level of packets.
#pragma once

#include <intel-pt.h>

#include <optional>

#include "base/files.h"

namespace kvmpt {

constexpr size_t psb_size = 16, longest_psb_header = 256;
// A TSC packet holds only this much of the TSC.
constexpr u64 tsc_packet_mask = (1ULL << 56) - 1;

// The whole TSC value that ends in `low` and is closest to `near`.
constexpr u64 widen_tsc(u64 low, u64 near) { return near + u64(i64((low - near) << 8) >> 8); }

pt_config config_for(Bytes trace);

// Reads packets from the first byte on.
class Packets {
public:
    explicit Packets(Bytes trace);

    // Null at the end, and at bytes that are no packet.
    const pt_packet* next();
    // Where the last packet began; after the last one, where the rest begins.
    [[nodiscard]] u64 position() const { return position_; }
    [[nodiscard]] bool failed() const { return status_ < 0 && status_ != -pte_eos; }

private:
    Owned<pt_packet_decoder, pt_pkt_free_decoder> decoder_;
    pt_packet packet_{};
    u64 position_ = 0;
    int status_ = 0;
};

// A place where decoding can start.
struct SyncPoint {
    u64 position = 0, tsc = 0;
};

std::optional<u64> find_psb(Bytes trace);
// The first PSB from `from` on that has a whole header with a time in it.
std::optional<SyncPoint> find_sync_point(Bytes trace, u64 from, u64 near_tsc);

}  // namespace kvmpt
