// SPDX-License-Identifier: GPL-2.0
// A trace with its code, and the calls and returns that a decoder finds in it.
#pragma once

#include <intel-pt.h>

#include <vector>

#include "base/error.h"
#include "pt/packets.h"

namespace kvmpt::flows {

constexpr u64 code_address = 0xffffffff81000000;

// A gap is one from 0 to 0.
struct Transfer {
    u64 from = 0, to = 0;

    bool operator==(const Transfer&) const = default;
};
using Transfers = std::vector<Transfer>;

struct PacketStream {
    std::vector<u8> code, trace;
    Transfers truth;  // if it is known
};

inline void append(const pt_packet& packet, std::vector<u8>& trace) {
    std::array<u8, 16> bytes{};
    const pt_config config = config_for(bytes);
    const Owned<pt_encoder, pt_free_encoder> encoder(pt_alloc_encoder(&config));
    const int size = pt_enc_next(encoder.get(), &packet);
    if (size < 0) throw Error("cannot encode a packet: {}", pt_errstr(pt_errcode(size)));
    trace.insert(trace.end(), bytes.begin(), bytes.begin() + size);
}

}  // namespace kvmpt::flows
