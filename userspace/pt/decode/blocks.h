// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <Zydis/Zydis.h>

#include "symbols/host_code.h"

namespace kvmpt {

// Instructions up to the next branch.
struct Block {
    enum class End : u8 {
        missing,  // the code is unknown
        none,     // a long run goes on in the next block
        conditional,
        jump,
        call,
        indirect_jump,
        indirect_call,
        ret,
        far_call,
        far_return,
    };

    u64 start = 0, target = 0;
    u64 since = 0, until = 0;
    const Function* function = nullptr;
    u32 pid = 0;
    u16 size = 0;
    u8 last_size = 0;
    End end = End::missing;
    bool starts_function = false;

    [[nodiscard]] bool ends_in_branch() const { return end != End::missing && end != End::none; }
    [[nodiscard]] bool has_target_in_trace() const {
        return end == End::indirect_jump || end == End::indirect_call || end == End::ret ||
               end == End::far_call || end == End::far_return;
    }
    [[nodiscard]] u64 next() const { return start + size; }
    [[nodiscard]] u64 last() const { return next() - last_size; }
    [[nodiscard]] bool holds(u64 address) const { return address - start < size; }
    [[nodiscard]] bool is(u64 address, u32 process, u64 time) const {
        return start == address && pid == process && time >= since && time < until;
    }
};

// One thread's cache of blocks. libipt's own flow decoders cannot follow code that changes.
class Blocks {
public:
    explicit Blocks(HostCode& code);

    // Valid until the next call.
    const Block& at(u64 address, u32 pid, u64 time) {
        if (is_kernel_address(address)) pid = 0;
        const size_t slot = address * 0x9e3779b97f4a7c15 >> (64 - cache_bits);
        if (!cache_[slot].is(address, pid, time)) [[unlikely]]
            fetch(slot, address, pid, time);
        return cache_[slot];
    }

private:
    static constexpr u32 cache_bits = 16, ways = 8;
    void fetch(size_t slot, u64 address, u32 pid, u64 time);
    Block decode(u64 address, u32 pid, u64 time);

    HostCode& code_;
    ZydisDecoder decoder_{};
    std::vector<Block> cache_;
    u32 misses_ = 0;
};

}  // namespace kvmpt
