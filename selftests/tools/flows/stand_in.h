// SPDX-License-Identifier: GPL-2.0
// The public traces come without their code. This gives one a stand-in: a row of conditional
// jumps that ends in an indirect call. Each address in the trace becomes the place in that row
// which leaves just the branches that follow. The row switches no address space, so PIP packets
// are left out. All others stay as the CPU made them.
#pragma once

#include "stream.h"

namespace kvmpt::flows {

inline PacketStream with_stand_in(Bytes trace) {
    constexpr u64 longest_row = 1 << 18, call = code_address + 2 * longest_row;
    PacketStream out;
    for (u64 i = 0; i < longest_row; ++i) out.code.insert(out.code.end(), {0x74, 0});  // jz
    out.code.insert(out.code.end(), {0xff, 0xd0});                                     // call rax

    std::vector<pt_packet> packets;
    for (Packets all(trace); const pt_packet* packet = all.next();)
        if (packet->type != ppt_pip) packets.push_back(*packet);
    u64 branches = 0;
    for (auto packet = packets.rbegin(); packet != packets.rend(); ++packet) {
        auto& payload = packet->payload;
        const pt_packet_type type = packet->type;
        if (type == ppt_tnt_8 || type == ppt_tnt_64) branches += payload.tnt.bit_size;
        if (type != ppt_tip && type != ppt_tip_pge && type != ppt_tip_pgd && type != ppt_fup)
            continue;
        if (payload.ip.ipc != pt_ipc_suppressed) payload.ip = {pt_ipc_sext_48, call - 2 * branches};
        if (type != ppt_fup) branches = 0;
    }
    for (const pt_packet& packet : packets) append(packet, out.trace);
    return out;
}

}  // namespace kvmpt::flows
