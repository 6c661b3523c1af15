// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <algorithm>

#include "qemu.h"

// Writes trace bytes to memory as a Table of Physical Addresses directs.
struct Topa {
    u64 table = 0, entry = 0, offset = 0;
    bool stopped = false, wants_pmi = false;
    u64 bytes = 0, stops = 0;

    void write(u8* data, u64 size) {
        constexpr u64 end = 1, interrupt = 4, stop = 16, page_mask = ~0xfffULL;
        while (size && !stopped) {
            const u64 descriptor = load_physical(table + 8 * entry);
            const u64 region = 4096ULL << (descriptor >> 6 & 15);
            const u64 part = std::min(size, region - offset);
            cpu_physical_memory_rw((descriptor & page_mask) + offset, data, part, true);
            data += part, size -= part, offset += part, bytes += part;
            if (offset < region) break;
            wants_pmi |= (descriptor & interrupt) != 0;
            if (descriptor & stop) {
                stopped = true;
                ++stops;
                break;
            }
            offset = 0;
            if (const u64 link = load_physical(table + 8 * ++entry); link & end)
                table = link & page_mask, entry = 0;
        }
    }
};
