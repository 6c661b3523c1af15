// SPDX-License-Identifier: GPL-2.0
// Usage: libipt_branches RECORDING
// Prints "CPU FROM TO" for each branch that libipt's own instruction decoder finds in a recording
// of one process. It judges the PT model, so only the code's bytes come from our decoder.
#include <fmt/format.h>

#include <algorithm>

#include "report/recording.h"

using namespace kvmpt;

namespace {

struct Reading {
    const Recording& recording;
    u32 pid;
    Owned<pt_insn_decoder, pt_insn_free_decoder> decoder;
};

int read_code(u8* into, size_t size, const pt_asid*, u64 address, void* data) {
    const auto& [recording, pid, decoder] = *static_cast<Reading*>(data);
    u64 tsc = 0;
    pt_insn_time(decoder.get(), &tsc, nullptr, nullptr);
    const HostCode::Excerpt code =
        recording.code().at(address, pid, recording.trace().clock().to_time(tsc));
    std::copy_n(code.bytes.begin(), size = std::min(size, code.size), into);
    return size ? int(size) : -pte_nomap;
}

std::vector<u8> whole_trace(const Trace& trace, u32 cpu) {
    std::vector<u8> bytes;
    Trace::Piece piece;
    for (auto start = trace.seek(cpu, 0); start; start = piece.next) {
        trace.read_piece(cpu, *start, piece);
        bytes.insert(bytes.end(), piece.bytes.begin(), piece.bytes.end());
    }
    return bytes;
}

void decode(pt_insn_decoder* decoder, u32 cpu) {
    const auto branch = [&](u64 from, u64 to) { fmt::print("{} {:x} {:x}\n", cpu, from, to); };
    pt_insn last{};
    const auto arrive = [&](u64 address) {
        if (last.iclass > ptic_other &&
            (last.iclass != ptic_cond_jump || address != last.ip + last.size))
            branch(last.ip, address);
        last = {};
    };
    int status = pt_insn_sync_forward(decoder);
    while (status >= 0) {
        if (pt_event event{}; status & pts_event_pending) {
            status = pt_insn_event(decoder, &event, sizeof(event));
            const auto [from, to] = event.variant.async_branch;
            if (event.type == ptev_async_branch) arrive(from), branch(from, to);
            if (event.type == ptev_async_disabled) arrive(event.variant.async_disabled.at);
        } else if (pt_insn next{}; (status = pt_insn_next(decoder, &next, sizeof(next))) >= 0) {
            arrive(next.ip);
            last = next;
        }
    }
    if (status != -pte_eos)
        throw Error("CPU {}: {} after {:#x}", cpu, pt_errstr(pt_errcode(status)), last.ip);
}

}  // namespace

int main(int, char** arguments) try {
    Recording recording(arguments[1], {.for_decoding = true});
    recording.load();
    for (u32 cpu = 0; cpu < 2; ++cpu) {
        const std::vector<u8> bytes = whole_trace(recording.trace(), cpu);
        if (bytes.empty()) continue;
        const pt_config config = recording.trace().config(bytes);
        Reading reading{recording, recording.facts().vms.begin()->second.pid, {}};
        reading.decoder.reset(pt_insn_alloc_decoder(&config));
        pt_image_set_callback(pt_insn_get_image(reading.decoder.get()), read_code, &reading);
        decode(reading.decoder.get(), cpu);
    }
} catch (const std::exception& error) {
    return fprintf(stderr, "%s\n", error.what()), 1;
}
