// SPDX-License-Identifier: GPL-2.0
// Takes the user stack of a sleep, which can be read only from within the sleeper's process. A
// thread that is woken from outside owes it until it next gets a CPU.
#pragma once

#include "tasks.h"

// By tid. Any CPU reads and writes it without a lock, and a race costs one capture.
static __u32 owed_stacks[1024];

static __always_inline __u32* owed_stack_of(__u32 tid) { return &owed_stacks[tid % 1024]; }

static __always_inline void owe_stack(__u32 tid) { *owed_stack_of(tid) = tid; }

// Of the running thread, as its sleep begins or ends.
static __always_inline void take_sleepers_stack(void* hook, struct task_struct* task, __u64 now) {
    if (is_news((__u64)task->pid << 32 | place_of(task), now))
        capture(hook, task, PROBE_SLEEP, USER_STACK);
}

// No tracepoint lies between a switch and the thread's return to its program, which overwrites the
// stack that it slept on. Waking the ring's readers raises an irq_work interrupt just there.
static __always_inline void interrupt_after_switch(void) {
    void* nothing = bpf_ringbuf_reserve(&messages, sizeof(__u64), 0);
    if (nothing) bpf_ringbuf_discard(nothing, BPF_RB_FORCE_WAKEUP);
}

// For the switch to that thread.
static __always_inline void ask_for_owed_stack(struct context* context, __u32 tid) {
    if (!tid || *owed_stack_of(tid) != tid) return;
    *owed_stack_of(tid) = 0;
    context->resumed = tid;
    interrupt_after_switch();
}

// For any irq_work interrupt.
static __always_inline void take_owed_stack(void* hook, struct context* context) {
    struct task_struct* current = bpf_get_current_task_btf();
    if (context->resumed && context->resumed == current->pid)
        take_sleepers_stack(hook, current, bpf_ktime_get_ns());
    context->resumed = 0;
}
