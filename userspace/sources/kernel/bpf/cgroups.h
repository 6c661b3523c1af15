// SPDX-License-Identifier: GPL-2.0
// Finds the cgroup whose limit holds a task back, and tells the recorder its name and the limit.
#pragma once

#include "base/bpf/cgroup_names.h"
#include "state.h"

static __always_inline void copy_shares(struct cgroup* cgroup, struct probe_cgroup* out) {
    if (!bpf_core_enum_value_exists(enum cgroup_subsys_id, cpu_cgrp_id)) return;
    const __u64 states = (__u64)cgroup + bpf_core_field_offset(struct cgroup, subsys);
    const __u64 id = bpf_core_enum_value(enum cgroup_subsys_id, cpu_cgrp_id);
    // It begins with its state.
    const struct task_group* group = (struct task_group*)word_at(states + id * sizeof(void*));
    const int load_shift = 10;
    for (int i = 0; i < PROBE_CGROUP_LEVELS; i++, group = BPF_CORE_READ(group, parent))
        out->shares[i] = BPF_CORE_READ(group, shares) >> load_shift;
}

// Returns a key for it. The limit is read now, since lifting it is what ends many a stall.
static __noinline __u64 describe_cgroup(struct cgroup* cgroup, __u32 controller, __u64 first,
                                        __u64 second) {
    const __u64 id = (__u64)hash((__u64)cgroup, controller) << 32 | hash(first, second);
    const __u64 now = bpf_ktime_get_ns();
    if (!is_news(id, now)) return id;
    struct probe_cgroup* out = bpf_ringbuf_reserve(&messages, sizeof(*out), 0);
    if (!out) return id;
    note_taken(id, now);
    out->type = PROBE_CGROUP;
    out->controller = controller;
    out->id = id;
    out->limits[0] = first;
    out->limits[1] = second;
    copy_names(cgroup, out);
    if (controller == PROBE_CPU_WEIGHT) copy_shares(cgroup, out);
    if (controller == PROBE_RECLAIMER)
        __builtin_memcpy(out->names[0], out->limits, sizeof(out->limits));
    bpf_ringbuf_submit(out, BPF_RB_NO_WAKEUP);
    return id;
}

static __always_inline __u64 weighing_cgroup(struct task_struct* task) {
    if (!bpf_core_field_exists(struct task_group, shares)) return 0;
    const struct task_group* group = BPF_CORE_READ(task, sched_task_group);
    return describe_cgroup(BPF_CORE_READ(group, css.cgroup), PROBE_CPU_WEIGHT,
                           BPF_CORE_READ(group, shares), BPF_CORE_READ(group, parent, shares));
}

// Newer kernels throttle a group's tasks one by one, as each leaves the kernel.
static __always_inline bool is_throttled(struct task_struct* task) {
    if (bpf_core_field_exists(task->throttled)) return task->throttled;
    if (!bpf_core_field_exists(task->se.cfs_rq->throttle_count)) return false;
    const int first_fair_priority = 100;
    return task->se.cfs_rq->throttle_count > 0 && task->prio >= first_fair_priority;
}

static __noinline __u64 throttled_cgroup(struct task_struct* task) {
    if (!bpf_core_field_exists(task->se.cfs_rq->throttle_count)) return 0;
    struct sched_entity* entity = &task->se;
    struct task_group* group = 0;
    for (int i = 0; i < PROBE_CGROUP_LEVELS && entity && !group; i++) {
        struct cfs_rq* queue = BPF_CORE_READ(entity, cfs_rq);
        if (BPF_CORE_READ_BITFIELD_PROBED(queue, throttled)) group = BPF_CORE_READ(queue, tg);
        entity = BPF_CORE_READ(entity, parent);
    }
    if (!group) return 0;
    return describe_cgroup(BPF_CORE_READ(group, css.cgroup), PROBE_CPU,
                           BPF_CORE_READ(group, cfs_bandwidth.quota),
                           BPF_CORE_READ(group, cfs_bandwidth.period));
}

static __noinline __u64 frozen_cgroup(struct task_struct* task, bool is_version_1) {
    struct cgroup* cgroup = BPF_CORE_READ(task, cgroups, dfl_cgrp);
    if (is_version_1) {
        if (!bpf_core_enum_value_exists(enum cgroup_subsys_id, freezer_cgrp_id)) return 0;
        const struct cgroup_subsys_state* state =
            state_of(task, bpf_core_enum_value(enum cgroup_subsys_id, freezer_cgrp_id));
        return describe_cgroup(BPF_CORE_READ(state, cgroup), PROBE_FREEZER, 0, 0);
    }
    for (int i = 0; i < PROBE_CGROUP_LEVELS && cgroup; i++, cgroup = parent_of(cgroup))
        if (BPF_CORE_READ_BITFIELD_PROBED(cgroup, freezer.freeze))
            return describe_cgroup(cgroup, PROBE_FREEZER, 0, 0);
    return 0;
}

static __always_inline struct cgroup_subsys_state* memory_state_of(struct task_struct* task) {
    if (!bpf_core_enum_value_exists(enum cgroup_subsys_id, memory_cgrp_id)) return 0;
    return state_of(task, bpf_core_enum_value(enum cgroup_subsys_id, memory_cgrp_id));
}

// The innermost one that is at its limit, or nearly so.
static __noinline __u64 full_memory_cgroup(struct task_struct* task) {
    struct cgroup_subsys_state* state = memory_state_of(task);
    for (int i = 0; i < PROBE_CGROUP_LEVELS && state; i++, state = BPF_CORE_READ(state, parent)) {
        // It begins with its state.
        const struct mem_cgroup* group = (const struct mem_cgroup*)state;
        const __u64 high = BPF_CORE_READ(group, memory.high);
        const __u64 max = BPF_CORE_READ(group, memory.max);
        const __u64 usage = BPF_CORE_READ(group, memory.usage.counter);
        if (usage + usage / 8 >= (high < max ? high : max))
            return describe_cgroup(BPF_CORE_READ(state, cgroup), PROBE_MEMORY, high, max);
    }
    return 0;
}
