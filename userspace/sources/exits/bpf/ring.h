// SPDX-License-Identifier: GPL-2.0
// The maps that the recorder shares, and what include/kvmpt_counting.h needs of BPF.
#pragma once

#include "kernel_types.h"

// This needs what the one above defines.
#include <kvmpt_split.h>

#define READ_ONCE(value) (*(const volatile typeof(value)*)&(value))

// The recorder sets these before the load.
const volatile struct kvmpt_settings settings = {};
const volatile __u32 cpu_count = 0;
const volatile __u64 last_thread_offset = 0;  // from the first; 0 unless exits are counted
const volatile bool is_vmx = false, is_preemptible = false, can_cast = false;

struct kvmpt_reader {
    struct kvmpt_area area;
};

// It has one value, to which the recorder gives the whole area's size.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(struct kvmpt_area));
} area SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __type(key, __u32);
    __type(value, struct kvmpt_record);
} rings SEC(".maps");

// Used by its own CPU with IRQs off. The verifier would follow each value of one on the stack.
struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct kvmpt_walk);
} walks SEC(".maps");

static __always_inline struct kvmpt_reader* the_reader(void) {
    const __u32 zero = 0;
    return bpf_map_lookup_elem(&area, &zero);
}

static __always_inline struct kvmpt_walk* walk_of(struct kvmpt_reader* reader) {
    const __u32 zero = 0;
    return bpf_map_lookup_elem(&walks, &zero);
}

static __always_inline struct kvmpt_area* area_of(struct kvmpt_reader* reader) {
    return &reader->area;
}

// The compiler must not know what is in them.
static __always_inline const struct kvmpt_settings* settings_of(struct kvmpt_reader* reader) {
    const struct kvmpt_settings* unknown = (const struct kvmpt_settings*)&settings;
    barrier_var(unknown);
    return unknown;
}

static __always_inline struct kvmpt_row* row_at(struct kvmpt_reader* reader, __u64 index) {
    __u64 offset = index & (settings.rows - 1);
    // 6.1 knows the bounds of a product only if its second factor is the constant.
    asm("%0 *= %1" : "+r"(offset) : "r"((__u64)settings.row_size));
    return (void*)reader + kvmpt_thread_offset(settings.threads) + offset;
}

static __always_inline bool has_bucket(struct kvmpt_reader* reader, __u64 bucket) {
    return bucket < (settings.row_size - sizeof(struct kvmpt_row)) / sizeof(__u32);
}

// Of a value below 2^32. BPF has no such instruction.
static __always_inline __u64 highest_bit(__u64 value) {
    static const __u8 bits[256] = {[2 ... 3] = 1,    [4 ... 7] = 2,   [8 ... 15] = 3,
                                   [16 ... 31] = 4,  [32 ... 63] = 5, [64 ... 127] = 6,
                                   [128 ... 255] = 7};
    __u64 skipped = value >> 16 ? 16 : 0;
    if (value >> skipped >> 8) skipped += 8;
    __u64 top = value >> skipped;
    barrier_var(top);
    return skipped + bits[top & 255];
}

static __always_inline void drop(struct kvmpt_cpu* cpu, const struct kvmpt_record* record) {
    if (record->flags & KVMPT_F_COUNTED) return;
    if (record->type == KVMPT_EXIT) __sync_fetch_and_add(&cpu->dropped_exits, 1);
    __sync_fetch_and_add(&cpu->dropped, 1);
}

static __always_inline struct kvmpt_cpu* this_cpu(struct kvmpt_reader* reader) {
    return &reader->area.cpus[bpf_get_smp_processor_id() % KVMPT_MAX_CPUS];
}

// An interrupt's wake-up may write in between, so the head moves when the last writer is done.
static __always_inline void hold_ring(struct kvmpt_reader* reader) {
    __sync_fetch_and_add(&this_cpu(reader)->writers, 1);
}

static __always_inline void release_ring(struct kvmpt_reader* reader) {
    struct kvmpt_cpu* cpu = this_cpu(reader);
    if (__sync_fetch_and_add(&cpu->writers, -1) != 1) return;
    // If this fails, an interrupt has moved the head past our records.
    const __u64 head = READ_ONCE(cpu->head);
    __sync_val_compare_and_swap(&cpu->head, head, READ_ONCE(cpu->reserved));
}

static __always_inline bool write_record(struct kvmpt_reader* reader,
                                         const struct kvmpt_record* record) {
    const __u32 number = bpf_get_smp_processor_id(), room_for_interrupts = 4;
    struct kvmpt_cpu* cpu = this_cpu(reader);
    if (cpu->reserved + room_for_interrupts > cpu->tail + settings.ring_slots) {
        drop(cpu, record);
        return false;
    }
    hold_ring(reader);
    const __u64 position = __sync_fetch_and_add(&cpu->reserved, 1);
    const __u32 index = number * settings.ring_slots + (position & (settings.ring_slots - 1));
    struct kvmpt_record* slot = bpf_map_lookup_elem(&rings, &index);
    if (slot) *slot = *record;
    if (slot && cpu->flagged_drops != cpu->dropped && record->type < KVMPT_GUEST_REGISTERS) {
        cpu->flagged_drops = cpu->dropped;
        slot->flags |= KVMPT_F_AFTER_GAP;
    }
    release_ring(reader);
    return true;
}

// The verifier checks a global function once, and not at each iteration of the loop that calls it.
__noinline int send_any_record(const struct kvmpt_record* record) {
    struct kvmpt_reader* reader = the_reader();
    return reader && record && write_record(reader, record);
}

__noinline int walk_any_step(struct kvmpt_walk* walk, const struct kvmpt_step* step) {
    if (walk && step) kvmpt_walk_back(walk, step, settings_of(0));
    return 0;
}

#define send_record(reader, record) send_any_record(record)
#define walk_back(reader, walk, step) walk_any_step(walk, step)
#define KVMPT_SLOW_PATH __noinline
#include <kvmpt_counting.h>
