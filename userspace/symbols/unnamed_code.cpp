// SPDX-License-Identifier: GPL-2.0
#include "symbols/unnamed_code.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace kvmpt {
namespace {

// The kernel fills what is unused of both kinds with int3, and lays both out by cache lines.
constexpr u8 int3 = 0xcc;
constexpr u64 line = 64;
// /proc/vmallocinfo hides its addresses, so the area is searched. It fills from its start.
constexpr u64 area_alignment = 512 * mib, area_end = 0xffffffffff000000, widest_hole = 6 * mib;
constexpr u64 largest_image = 16 * mib;

bool is_filler(Bytes bytes) {
    return std::ranges::all_of(bytes, [](u8 byte) { return byte == int3; });
}

// A thunk is a jump to a register, in the upper half of a line.
bool is_page_of_thunks(Bytes page) {
    for (u64 at = 0; at < page.size(); at += line)
        if (!is_filler(page.subspan(at, line / 4))) return false;
    const Bytes first = page.subspan(line / 2, 8);
    const auto is_jump = [](u8 opcode, u8 operand) {
        return opcode == 0xff && operand >> 3 == 0x1c;
    };
    return std::ranges::adjacent_find(first, is_jump) != first.end();
}

// An image begins with its size in 32 bits, and then filler. Gives 0 if none begins here.
u64 size_of_image(const u8* start) {
    u64 head = 0;
    memcpy(&head, start, sizeof(head));
    const u32 size = head;
    return head >> 32 == 0xcccccccc && size % line == 0 && size <= largest_image ? size : 0;
}

void search(Bytes page, u64 address, std::vector<Symbol>& found) {
    if (is_page_of_thunks(page))
        return found.push_back({address, page_size, "__x86_indirect_its_thunks", 't', "thunks"});
    for (u64 at = 0; at < page.size(); at += line)
        if (const u64 size = size_of_image(&page[at]))
            found.push_back({address + at, size, "bpf_prog_unnamed", 't', "bpf"});
}

}  // namespace

std::vector<Symbol> find_generated_code(const ReadMemory& read, u64 first, u64 last) {
    static constexpr std::array<u8, page_size> zeros{};
    std::vector<Symbol> found;
    std::vector<u8> part(mib);
    for (u64 start = first / area_alignment * area_alignment;
         start < area_end && start < last + widest_hole; start += part.size()) {
        read(start, part);
        for (u64 at = 0; at < part.size(); at += page_size) {
            if (memcmp(&part[at], zeros.data(), page_size) == 0) continue;
            last = std::max(last, start + at);
            search(Bytes(part).subspan(at, page_size), start + at, found);
        }
    }
    return found;
}

}  // namespace kvmpt
