// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <algorithm>
#include <array>

#include "../qemu.h"

// Writes trace bytes to memory as a Table of Physical Addresses directs, or round and round in a
// single range. As on hardware, memory is
// sure to be up to date only once tracing is disabled.
class Topa {
public:
    u64 table = 0, entry = 0, offset = 0;
    bool is_single_range = false;  // `table` is then its address, and `entry` its mask
    bool stopped = false, wants_pmi = false;
    u64 bytes = 0, single_range_bytes = 0, stops = 0;

    void write(const u8* data, u64 size) {
        while (size && !stopped) {
            if (!held_) descriptor_ = is_single_range ? table : load_physical(table + 8 * entry);
            const u64 region =
                is_single_range ? (entry + 1) << 7 : 4096ULL << (descriptor_ >> 6 & 15);
            const u64 part = std::min({size, region - offset, buffer_.size() - held_});
            std::copy_n(data, part, &buffer_[held_]);
            data += part, size -= part, offset += part, bytes += part, held_ += part;
            single_range_bytes += is_single_range ? part : 0;
            if (offset == region || held_ == buffer_.size()) write_out();
            if (offset == region) end_region();
        }
    }

    void write_out() {
        if (held_)
            cpu_physical_memory_rw((descriptor_ & page_mask) + offset - held_, buffer_.data(),
                                   held_, true);
        held_ = 0;
    }

private:
    static constexpr u64 end = 1, interrupt = 4, stop = 16, page_mask = ~0xfffULL;

    void end_region() {
        if (is_single_range) return void(offset = 0);
        wants_pmi |= (descriptor_ & interrupt) != 0;
        stopped = descriptor_ & stop;
        stops += stopped ? 1 : 0;
        if (stopped) return;
        offset = 0;
        if (const u64 link = load_physical(table + 8 * ++entry); link & end)
            table = link & page_mask, entry = 0;
    }

    std::array<u8, 512> buffer_{};
    u64 held_ = 0, descriptor_ = 0;
};
