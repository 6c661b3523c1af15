// SPDX-License-Identifier: GPL-2.0
// Reads any process's memory by walking its page tables, through the kernel's direct map of RAM.
// That takes no lock and no fault, so it is safe in any context, and a page in swap stays there.
//
// The kernel's own ways are not. /proc/PID/mem holds the process's mmap_lock while it fetches a
// page. Before Linux 6.1.36 and 6.3.10, bpf_probe_read_user() can deadlock in an interrupt.
#pragma once

#include "kernel.h"

// The lowest addresses of the direct map, with four levels of tables and with five. KASLR moves it
// up by whole GiB, and the kernel maps nothing in between.
#define DIRECT_MAP_4_LEVELS 0xffff888000000000ULL
#define DIRECT_MAP_5_LEVELS 0xff11000000000000ULL
#define GIB (1ULL << 30)

enum { PAGE_SHIFT = 12, LEVEL_BITS = 9, TABLE_ENTRIES = 1 << LEVEL_BITS };
enum {
    ENTRY_PRESENT = 0x1,
    ENTRY_ACCESSED = 0x20,
    ENTRY_DIRTY = 0x40,
    ENTRY_HUGE = 0x80,
    ENTRY_PROT_NONE = 0x100,  // where it is not present
    ENTRY_SPECIAL = 0x200,    // the page may be a device's
};

// Only find_direct_map() writes it, before any probe is attached.
static __u64 direct_map;

// One walk to a byte.
struct page_walk {
    __u64 link, link_value;  // the last word that it followed, and what that held
    __u64 byte;              // in the direct map
    __u32 shift;             // the last entry that it read covers 2^this bytes
};

static __always_inline bool has_five_levels(__u64 in_direct_map) {
    return in_direct_map < DIRECT_MAP_4_LEVELS;
}

// Each entry of the top table covers 2^this bytes.
static __always_inline __u32 top_shift(__u64 top_table) {
    return PAGE_SHIFT + LEVEL_BITS * (has_five_levels(top_table) ? 4 : 3);
}

static __always_inline __u64 entry_for(__u64 address, __u64 table, __u32 shift) {
    return table + (address >> shift) % TABLE_ENTRIES * sizeof(__u64);
}

// The bits above are flags, AMD's encryption bit among them.
static __always_inline __u64 frame_of(__u64 entry, __u32 shift) {
    const __u64 end = has_five_levels(direct_map) ? 1ULL << 51 : 1ULL << 46;
    return direct_map + (entry & (end - (1ULL << shift)));
}

// The kernel clears a link before it frees what that leads to. So what was read before this
// returns true was still the process's own.
static __always_inline bool is_still_linked(const struct page_walk* walk) {
    return !((word_at(walk->link) ^ walk->link_value) & ~(__u64)(ENTRY_ACCESSED | ENTRY_DIRTY));
}

// Goes on from a task's link to its mm. Returns whether the page is in memory. The verifier checks
// a global function only once.
__noinline int walk_to_byte(struct page_walk* walk, __u64 address) {
    if (!walk) return false;
    walk->link_value = word_at(walk->link);
    const struct mm_struct* mm = (const struct mm_struct*)walk->link_value;
    __u64 table = (__u64)BPF_CORE_READ(mm, pgd);
    __u32 shift = top_shift(table);
    if (!table || address >> shift >= TABLE_ENTRIES / 2) return false;

    for (;; shift -= LEVEL_BITS) {
        const __u64 link = entry_for(address, table, shift);
        const __u64 entry = word_at(link);
        walk->shift = shift;
        if (!is_still_linked(walk) || !(entry & (ENTRY_PRESENT | ENTRY_PROT_NONE))) return false;
        walk->link = link;
        walk->link_value = entry;
        if (shift == PAGE_SHIFT || (entry & ENTRY_HUGE)) break;
        table = frame_of(entry, PAGE_SHIFT);
    }
    // NUMA balancing hides pages that are in memory, and their addresses are then stored inverted.
    const __u64 entry = walk->link_value;
    const __u64 page = frame_of(entry & ENTRY_PRESENT ? entry : ~entry, shift);
    walk->byte = page + (address & ((1ULL << shift) - 1));
    return !(entry & ENTRY_SPECIAL);
}

// `size` must not reach past the page. Returns false if that is not in memory.
static __always_inline bool read_user(struct task_struct* task, __u64 from, void* to, __u32 size) {
    struct page_walk walk = {.link = (__u64)&task->mm};
    return walk_to_byte(&walk, from) && !bpf_probe_read_kernel(to, size, (const void*)walk.byte) &&
           is_still_linked(&walk);
}

// Into room for `pages` pages, up to the first that is not in memory. Returns how many bytes.
static __always_inline __u32 read_user_pages(struct task_struct* task, __u64 from, __u8* to,
                                             int pages) {
    __u64 size = PAGE_SIZE - from % PAGE_SIZE;
    if (!read_user(task, from, to, size)) return 0;
    for (int page = 1; page < pages; page++) {
        // The compiler would add with an "or", whose bounds the verifier cannot follow.
        barrier_var(size);
        if (!read_user(task, from + size, to + size, PAGE_SIZE)) break;
        size += PAGE_SIZE;
    }
    return size;
}

// The direct map begins at the first address that can be read, since the kernel always maps the
// first page of RAM. Each run searches a little further, and returns 1 once it is over.
SEC("syscall")
int find_direct_map(void* nothing) {
    const __u64 top_table = (__u64)BPF_CORE_READ(bpf_get_current_task_btf(), mm, pgd);
    const __u32 shift = top_shift(top_table);
    if (!direct_map)
        direct_map = has_five_levels(top_table) ? DIRECT_MAP_5_LEVELS : DIRECT_MAP_4_LEVELS;
    if (!word_at(entry_for(direct_map, top_table, shift))) {
        direct_map += 1ULL << shift;
        return direct_map > top_table;
    }
    for (int i = 0; i < 64; i++, direct_map += GIB) {
        __u8 byte = 0;
        if (!bpf_probe_read_kernel(&byte, sizeof(byte), (const void*)direct_map)) return 1;
    }
    return direct_map > top_table;
}
