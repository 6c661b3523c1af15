// SPDX-License-Identifier: GPL-2.0
#include "sources/io/qemu/search.h"

namespace kvmpt::qemu {
namespace {

constexpr u64 end_of_user_space = 1ULL << 47;

}  // namespace

std::vector<Interval> outside_guest(std::span<const io_memory_slot> slots) {
    // RAM that a device's window hides is in no slot. It lies between slots of the same block.
    std::map<u64, Interval> blocks;
    for (const auto& [address, size, guest_address] : slots) {
        const Interval slot{address, address + size};
        Interval& block = blocks.try_emplace(address - guest_address, slot).first->second;
        block = block.with(slot);
    }
    if (blocks.empty()) return {};
    std::vector<Interval> ram{{end_of_user_space, forever}}, rest;
    for (const auto& [distance, block] : blocks) ram.push_back(block);
    coalesce(ram);
    rest.reserve(ram.size());
    for (u64 reached = 0; const Interval& block : ram)
        rest.push_back({std::exchange(reached, block.end), block.begin});
    return rest;
}

bool is_within(std::span<const Interval> gaps, u64 address, u64 size) {
    return std::ranges::any_of(gaps, [&](const Interval& gap) {
        return address >= gap.begin && address < gap.end && size <= gap.end - address;
    });
}

// Memory can be plugged in at any time, so each step asks for the slots anew.
bool Search::step() {
    for (const Interval& gap : outside_guest(probes_.memory_slots_of(vm_))) {
        if (gap.end <= reached_) continue;
        reached_ = std::max(reached_, gap.begin);
        const std::span arrays = probes_.search_for_queues(vm_, reached_, gap.end);
        found_.insert(arrays.begin(), arrays.end());
        if (reached_ < gap.end) return false;
    }
    return true;
}

}  // namespace kvmpt::qemu
