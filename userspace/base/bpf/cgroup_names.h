// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "kernel.h"
#include "sources/kernel/bpf/records.h"

static __always_inline struct cgroup* parent_of(struct cgroup* cgroup) {
    return BPF_CORE_READ(cgroup, self.parent, cgroup);
}

static __always_inline struct cgroup_subsys_state* state_of(struct task_struct* task, int id) {
    const struct css_set* set = BPF_CORE_READ(task, cgroups);
    const char* states = (const char*)set + bpf_core_field_offset(set->subsys);
    struct cgroup_subsys_state* state = 0;
    bpf_probe_read_kernel((void*)&state, sizeof(void*), states + id * sizeof(void*));
    return state;
}

static __always_inline void copy_names(struct cgroup* cgroup, struct probe_cgroup* out) {
    out->levels = BPF_CORE_READ(cgroup, level);
    for (int i = 0; i < PROBE_CGROUP_LEVELS; i++, cgroup = parent_of(cgroup))
        bpf_probe_read_kernel_str(out->names[i], PROBE_CGROUP_NAME,
                                  BPF_CORE_READ(cgroup, kn, name));
}
