// SPDX-License-Identifier: GPL-2.0
// The probes' maps and variables.
#pragma once

#include "base/bpf/interrupts.h"
#include "records.h"
#include "sample_rate.h"

#define MILLISECOND 1000000ULL

// How long a blocked vCPU alone keeps its process sampled.
#define LONGEST_OWN_SAMPLING (10000 * MILLISECOND)
// A vCPU that waits for a page runs at each of its guest's ticks, so its own tid would not last.
#define AWAITS_PAGE (~0U)

#define MESSAGE_BYTES (8 << 20)

// The recorder sets these before the load.
const volatile __u32 ring_slots = 1, recorder_pid = 0;
const volatile __u64 long_sleep = 0;  // of a vCPU, after which its process is sampled

// The recorder writes these at any time, and the probes only read them.
__u64 sample_until, sample_period;
bool snapshot_has_stacks;
__u32 snapshot_only_of;  // a tid, or 0
__u8 vcpu_threads[PROBE_MAX_TIDS / 8];
struct probe_preference preferred[PROBE_PREFERRED];

// For programs that the recorder alone runs.
char symbol_names[PROBE_ASKERS][256];
static __u8 command_line[PROBE_COMMAND_LINE];

// Each CPU overwrites a ring of its own in `events`. The recorder maps both, and only reads.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __type(key, __u32);
    __type(value, struct probe_cpu);
} cpus SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __type(key, __u32);
    __type(value, struct probe_event);
} events SEC(".maps");

// Captures and cgroups. One that does not fit is dropped, and its stack is then unknown.
struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, MESSAGE_BYTES);
} messages SEC(".maps");

// By pid. Any thread of a VMM writes its own, and the recorder needs it once that VMM has ended
// or is in swap.
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 1024);
    __type(key, __u32);
    __type(value, struct probe_command_line);
} command_lines SEC(".maps");

// What a handler is for.
struct purpose {
    __u32 source, detail;
    __u32 microseconds;  // that a disk took
};

// Only its own CPU uses it. A lost update costs one capture or one label.
struct context {
    struct purpose task, soft, hard;
    __u32 completer;  // the kernel thread that `task` is of; it may be preempted meanwhile
    __u64 handler, handler_began;  // in a hard interrupt's handler
    __u64 budget_used_until;
    struct probe_sample_rate samples;
    // The tid, plus one, that runs a softirq. On a real-time kernel it may be preempted meanwhile.
    __u32 softirq_runner;
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct context);
} contexts SEC(".maps");

// Any CPU reads and writes the next two without a lock. A race costs one capture.
static struct blocked_vcpu {
    __u32 pid, tid;  // the tid may be AWAITS_PAGE
    __u64 since;
} blocked_vcpus[1024];  // by pid

static struct recent_key {
    __u64 key, time;
} recent_keys[4096];

static __always_inline struct context* this_context(void) {
    const __u32 zero = 0;
    return bpf_map_lookup_elem(&contexts, &zero);
}

static __always_inline bool in_softirq(const struct context* context) {
    return context->softirq_runner == (__u32)bpf_get_current_pid_tgid() + 1;
}

static __always_inline struct probe_cpu* this_cpu(void) {
    const __u32 cpu = bpf_get_smp_processor_id();
    return bpf_map_lookup_elem(&cpus, &cpu);
}

static __always_inline bool is_vcpu(__u32 tid) {
    return vcpu_threads[tid / 8 % sizeof(vcpu_threads)] & (1 << tid % 8);
}

static __always_inline struct blocked_vcpu* blocked_vcpu_of(__u32 pid) {
    return &blocked_vcpus[pid % 1024];
}

static __always_inline void note_blocked_vcpu(__u32 pid, __u32 tid, __u64 now) {
    struct blocked_vcpu* vcpu = blocked_vcpu_of(pid);
    if (!vcpu->tid || now - vcpu->since > LONGEST_OWN_SAMPLING)
        *vcpu = (struct blocked_vcpu){pid, tid, now};
}

static __always_inline void note_unblocked_vcpu(__u32 pid, __u32 tid) {
    struct blocked_vcpu* vcpu = blocked_vcpu_of(pid);
    if (vcpu->tid && vcpu->tid == tid) vcpu->tid = 0;
}

// The recorder sees a slow exit only at its next poll, and may be starved itself, so a blocked
// vCPU speaks for its own process.
static __always_inline bool has_blocked_vcpu(__u32 pid, __u64 now) {
    const struct blocked_vcpu* vcpu = blocked_vcpu_of(pid);
    const __u64 blocked = now - vcpu->since;
    return vcpu->tid && vcpu->pid == pid && blocked >= long_sleep && blocked < LONGEST_OWN_SAMPLING;
}

static __always_inline bool is_sampled(__u32 pid, __u64 now) {
    return now < sample_until ? pid && pid != recorder_pid : has_blocked_vcpu(pid, now);
}

static __always_inline bool is_preferred(__u32 task, __u64 now) {
    const struct probe_preference* entry = &preferred[task % PROBE_PREFERRED];
    return entry->task == task && now < entry->until;
}

static __always_inline struct recent_key* recent_key_of(__u64 key) {
    return &recent_keys[hash(key, 0) % 4096];
}

// A thread that sleeps at one call site again and again needs its stack taken only now and then.
static __always_inline bool is_news(__u64 key, __u64 now) {
    const struct recent_key* recent = recent_key_of(key);
    return recent->key != key || now - recent->time >= 100 * MILLISECOND;
}

static __always_inline void note_taken(__u64 key, __u64 now) {
    *recent_key_of(key) = (struct recent_key){key, now};
}

static __always_inline void add_event(struct probe_event* event) {
    struct probe_cpu* cpu = this_cpu();
    if (!cpu) return;
    // An interrupt may add one meanwhile.
    const __u64 position = __sync_fetch_and_add(&cpu->head, 1);
    const __u32 index = bpf_get_smp_processor_id() * ring_slots + (position & (ring_slots - 1));
    struct probe_event* slot = bpf_map_lookup_elem(&events, &index);
    if (!slot) return;
    *slot = *event;
    barrier();
    slot->sequence = position + 1;
}
