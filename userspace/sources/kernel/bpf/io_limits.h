// SPDX-License-Identifier: GPL-2.0
// Finds the io.max that holds the inspected thread's I/O back.
#pragma once

#include "notes.h"

enum { MOST_POLICIES = 6, MOST_LINKS = 1024 };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct blkcg {
    struct cgroup_subsys_state css;
    struct hlist_head blkg_list;
};

struct blkcg_gq {
    struct request_queue* q;
    struct hlist_node blkcg_node;
    struct list_head q_node;
    struct blkcg* blkcg;
    struct blkcg_gq* parent;
    void* pd[MOST_POLICIES];
};

struct throtl_grp {
    void* td;
    struct throtl_service_queue {
        struct list_head queued[2];
    } service_queue;
    __u64 bps[2];
    unsigned int iops[2];
};

#pragma clang attribute pop

// Only the inspector's thread touches these.
static struct probe_clues clues;
static __u64 inspected_disk, limited_group;

// Before Linux 6.10, each limit is the second of a pair.
static __always_inline bool take_limit(const struct throtl_grp* group, __u64 is_write) {
    const __u64 queue = (__u64)group +
                        bpf_core_field_offset(struct throtl_grp, service_queue.queued) +
                        is_write * bpf_core_type_size(struct list_head);
    if (clues.direction == (is_write ? PROBE_READS : PROBE_WRITES) || word_at(queue) == queue)
        return false;
    const __u64 each = bpf_core_field_size(struct throtl_grp, bps) / sizeof(group->bps);
    const __u64 index = is_write * each + each - 1;
    const __u64 bytes = (__u64)group + bpf_core_field_offset(struct throtl_grp, bps);
    const __u64 requests = (__u64)group + bpf_core_field_offset(struct throtl_grp, iops);
    const __u64 most_bytes = word_at(bytes + index * sizeof(__u64));
    const __u32 most_requests = word_at(requests + index * sizeof(__u32));
    if (most_bytes == ~0ULL && most_requests == ~0U) return false;
    clues.limit.limits[0] = most_bytes;
    clues.limit.limits[1] = most_requests;
    clues.limits_writes = is_write;
    return true;
}

// Each step is a policy of one level, from the task's own cgroup up.
static long look_for_limit(__u64 step, void* context) {
    const struct blkcg_gq** level = (const struct blkcg_gq**)context;
    const struct blkcg_gq* link = *level;
    if (!link) return 1;
    const __u64 policies = (__u64)link + bpf_core_field_offset(struct blkcg_gq, pd);
    const struct throtl_grp* group =
        (void*)word_at(policies + step % MOST_POLICIES * sizeof(void*));
    if (step % MOST_POLICIES == MOST_POLICIES - 1) *level = BPF_CORE_READ(link, parent);
    if (!group || !BPF_CORE_READ(group, td) ||
        BPF_CORE_READ(group, td) != BPF_CORE_READ(link, q, td))
        return 0;
    if (!take_limit(group, false) && !take_limit(group, true)) return 0;
    clues.limited_disk = number_of(BPF_CORE_READ(link, q, disk));
    limited_group = (__u64)BPF_CORE_READ(link, blkcg, css.cgroup);
    return 1;
}

static long look_at_disk_of_cgroup(__u64 step, void* context) {
    __u64* node = context;
    *node = word_at(*node);
    if (!*node) return 1;
    const struct blkcg_gq* link = HOLDER_OF(*node, struct blkcg_gq, blkcg_node);
    const __u32 disk = number_of(BPF_CORE_READ(link, q, disk));
    bpf_loop(PROBE_CGROUP_LEVELS * MOST_POLICIES, look_for_limit, (void*)&link, 0);
    // A limit may be on a disk below, so any other is kept until that of its own is found.
    return limited_group && clues.limited_disk == disk && disk == clues.disk;
}

static long look_at_cgroup_of_disk(__u64 step, void* context) {
    __u64* node = context;
    node[0] = word_at(node[0]);
    if (!node[0] || node[0] == node[1]) return 1;
    const struct blkcg_gq* link = HOLDER_OF(node[0], struct blkcg_gq, q_node);
    const __u64 earlier = limited_group;
    bpf_loop(MOST_POLICIES, look_for_limit, (void*)&link, 0);
    // Of several, nothing tells which.
    if (earlier && earlier != limited_group) clues.limited_disk = 0;
    clues.is_anothers_limit = true;
    return earlier && earlier != limited_group;
}

static __always_inline void find_io_limit(struct task_struct* task) {
    if (!bpf_core_type_exists(struct throtl_grp)) return;
    const int id = bpf_core_enum_value(enum cgroup_subsys_id, io_cgrp_id);
    __u64 node = (__u64)state_of(task, id) + bpf_core_field_offset(struct blkcg, blkg_list);
    limited_group = 0;
    bpf_loop(MOST_LINKS, look_at_disk_of_cgroup, &node, 0);
    if (!limited_group && clues.disk && clues.direction == PROBE_WRITES) {
        const struct gendisk* disk = (struct gendisk*)inspected_disk;
        const __u64 head = (__u64)BPF_CORE_READ(disk, queue) +
                           bpf_core_field_offset(struct request_queue, blkg_list);
        __u64 walk[] = {head, head};
        bpf_loop(MOST_LINKS, look_at_cgroup_of_disk, walk, 0);
    }
    if (limited_group) copy_names((struct cgroup*)limited_group, &clues.limit);
}
