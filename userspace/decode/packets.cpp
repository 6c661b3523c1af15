// SPDX-License-Identifier: GPL-2.0
#include "decode/packets.h"

namespace kvmpt {

pt_config config_for(Bytes trace) {
    pt_config config;
    pt_config_init(&config);
    config.begin = const_cast<u8*>(trace.data());
    config.end = config.begin + trace.size();
    return config;
}

Packets::Packets(Bytes trace) {
    const pt_config config = config_for(trace);
    decoder_.reset(pt_pkt_alloc_decoder(&config));
    status_ = decoder_ ? pt_pkt_sync_set(decoder_.get(), 0) : -pte_eos;
}

const pt_packet* Packets::next() {
    if (status_ < 0) return nullptr;
    position_ += std::exchange(packet_.size, 0);
    status_ = pt_pkt_next(decoder_.get(), &packet_, sizeof(packet_));
    return status_ < 0 ? nullptr : &packet_;
}

std::optional<u64> find_psb(Bytes trace) {
    constexpr std::string_view psb =
        "\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82";
    if (trace.size() < psb_size) return {};
    const void* found = memmem(trace.data(), trace.size(), psb.data(), psb.size());
    if (!found) return {};
    // The packet before it can end in the same two bytes.
    u64 position = static_cast<const u8*>(found) - trace.data();
    while (as_text(trace.subspan(position + 2)).starts_with(psb)) position += 2;
    return position;
}

std::optional<SyncPoint> find_sync_point(Bytes trace, u64 from, u64 near_tsc) {
    constexpr u64 longest_header = 256;
    while (const auto psb = from < trace.size() ? find_psb(trace.subspan(from)) : std::nullopt) {
        from += *psb;
        std::optional<u64> tsc;
        Packets packets(trace.subspan(from, std::min(longest_header, trace.size() - from)));
        while (const pt_packet* packet = packets.next()) {
            if (packet->type == ppt_tsc) tsc = packet->payload.tsc.tsc;
            if (packet->type == ppt_psbend && tsc)
                return SyncPoint{from, widen_tsc(*tsc, near_tsc)};
        }
        from += psb_size;
    }
    return {};
}

}  // namespace kvmpt
