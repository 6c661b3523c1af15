// SPDX-License-Identifier: GPL-2.0
// Usage: list_packets PERF.DATA
// Prints "OFFSET NAME [VALUE]" for each PT packet but PAD, with the names that perf script -D uses.
#include <fmt/format.h>

#include "pt/packets.h"
#include "store/location.h"

using namespace kvmpt;

namespace {

std::string describe(const pt_packet& packet) {
    const auto with = [](const char* name, u64 value) {
        return fmt::format("{} {:#x}", name, value);
    };
    const auto& payload = packet.payload;
    const auto with_ip = [&](const char* name) {
        return payload.ip.ipc ? with(name, payload.ip.ip) : name;
    };
    switch (packet.type) {
        case ppt_tnt_8:
        case ppt_tnt_64:
            return fmt::format("TNT {:0{}b}", payload.tnt.payload, int(payload.tnt.bit_size));
        case ppt_tip: return with_ip("TIP");
        case ppt_tip_pge: return with_ip("TIP.PGE");
        case ppt_tip_pgd: return with_ip("TIP.PGD");
        case ppt_fup: return with_ip("FUP");
        case ppt_tsc: return with("TSC", payload.tsc.tsc);
        case ppt_mtc: return with("MTC", payload.mtc.ctc);
        case ppt_cyc: return with("CYC", payload.cyc.value);
        case ppt_cbr: return with("CBR", payload.cbr.ratio);
        case ppt_pip: return with("PIP", payload.pip.cr3 >> 5);
        case ppt_vmcs: return with("VMCS", payload.vmcs.base >> 12);
        case ppt_tma: return with("TMA", payload.tma.ctc);
        case ppt_mode: return payload.mode.leaf == pt_mol_exec ? "MODE.Exec" : "MODE.TSX";
        case ppt_psb: return "PSB";
        case ppt_psbend: return "PSBEND";
        case ppt_ovf: return "OVF";
        default: return "other";
    }
}

}  // namespace

int main(int, char** arguments) try {
    Location(arguments[1]).read([](perfdata::Reader& reader) {
        for (perfdata::Record record; reader.next(record);) {
            std::vector<u8> trace;
            for (Bytes part; !(part = reader.read_trace()).empty();)
                trace.insert(trace.end(), part.begin(), part.end());
            if (trace.empty()) continue;
            Packets packets(trace);
            while (const pt_packet* packet = packets.next())
                if (packet->type != ppt_pad)
                    fmt::print("{:08x} {}\n", packets.position(), describe(*packet));
            if (packets.failed()) throw Error("no packet at {:#x}", packets.position());
        }
    });
} catch (const std::exception& error) {
    return fprintf(stderr, "%s\n", error.what()), 1;
}
