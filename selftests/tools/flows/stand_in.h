// SPDX-License-Identifier: GPL-2.0
// The public traces come without their code. This gives one a stand-in: a row of conditional
// jumps that ends in an indirect call. Each address in the trace becomes the place in that row
// which leaves just the branches that follow. Only a far branch can end tracing with no address,
// so a second row ends in a system call. The rows switch no address space, so PIP packets are left
// out. All others stay as the CPU made them.
#pragma once

#include "stream.h"

namespace kvmpt::flows {

inline PacketStream with_stand_in(Bytes trace) {
    constexpr u64 longest_row = 1 << 18;
    PacketStream out;
    const auto add_row = [&](std::initializer_list<u8> last) {
        for (u64 i = 0; i < longest_row; ++i) out.code.insert(out.code.end(), {0x74, 0});  // jz
        out.code.insert(out.code.end(), last);
        return code_address + out.code.size() - last.size();
    };
    const u64 call = add_row({0xff, 0xd0}), system_call = add_row({0x0f, 0x05});

    std::vector<pt_packet> packets;
    for (Packets all(trace); const pt_packet* packet = all.next();)
        if (packet->type != ppt_pip) packets.push_back(*packet);
    u64 branches = 0, end = call;
    for (auto packet = packets.rbegin(); packet != packets.rend(); ++packet) {
        auto& payload = packet->payload;
        const pt_packet_type type = packet->type;
        if (type == ppt_tnt_8 || type == ppt_tnt_64) branches += payload.tnt.bit_size;
        if (type != ppt_tip && type != ppt_tip_pge && type != ppt_tip_pgd && type != ppt_fup)
            continue;
        const bool has_address = payload.ip.ipc != pt_ipc_suppressed;
        if (has_address) payload.ip = {pt_ipc_sext_48, end - 2 * branches};
        if (type == ppt_fup) continue;
        branches = 0;
        end = type == ppt_tip_pgd && !has_address ? system_call : call;
    }
    for (const pt_packet& packet : packets) append(packet, out.trace);
    return out;
}

}  // namespace kvmpt::flows
