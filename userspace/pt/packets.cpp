// SPDX-License-Identifier: GPL-2.0
#include "pt/packets.h"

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
    const pt_config config = config_for(trace);
    const Owned<pt_packet_decoder, pt_pkt_free_decoder> decoder(pt_pkt_alloc_decoder(&config));
    u64 position = 0;
    if (pt_pkt_sync_forward(decoder.get()) < 0 ||
        pt_pkt_get_sync_offset(decoder.get(), &position) < 0)
        return {};
    return position;
}

std::optional<SyncPoint> find_sync_point(Bytes trace, u64 from, u64 near_tsc) {
    while (const auto psb = from < trace.size() ? find_psb(trace.subspan(from)) : std::nullopt) {
        from += *psb;
        std::optional<u64> tsc;
        Packets packets(trace.subspan(from, std::min(longest_psb_header, trace.size() - from)));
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
