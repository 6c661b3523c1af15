// SPDX-License-Identifier: GPL-2.0
// Describes a task: why it is off its CPU, and its stacks.
#pragma once

#include "base/bpf/user_memory.h"
#include "cgroups.h"
#include "notes.h"

// Each CPU takes at most 2,000 captures a second, and 200 in a burst.
#define CAPTURE_COST (MILLISECOND / 2)
#define CAPTURE_BURST (200 * CAPTURE_COST)

enum capture_part { KERNEL_STACK = 1, USER_STACK = 2, MUTEX = 4, UNLIMITED = 8 };

static __always_inline bool has_user_code(struct task_struct* task) {
    return !(task->flags & (PF_KTHREAD | PF_IO_WORKER));
}

static __always_inline struct pt_regs* user_registers(struct task_struct* task) {
    return (struct pt_regs*)bpf_task_pt_regs(task);
}

static __always_inline __u32 user_site_of(struct task_struct* task) {
    const struct pt_regs* registers = user_registers(task);
    return hash(registers->sp, registers->ip);
}

static __always_inline __u32 switches_of(struct task_struct* task) {
    return task->nvcsw + task->nivcsw;
}

// KVM alone gives a thread a preempt notifier, and a halt is its one common sleep of this kind.
static __always_inline bool is_halting(struct task_struct* task, unsigned int state) {
    return state == TASK_INTERRUPTIBLE && task->preempt_notifiers.first;
}

// A thread that faults in that system call, or is killed in it, sleeps on other things.
static __always_inline bool is_in_futex(struct task_struct* task, unsigned int state) {
    return has_user_code(task) && user_registers(task)->orig_ax == SYSCALL_FUTEX &&
           (state & TASK_INTERRUPTIBLE) && !(task->flags & PF_EXITING);
}

// glibc, GLib and Rust all wait for a mutex with 2, which means that it is taken and wanted.
static __always_inline bool is_wait_for_lock(const struct pt_regs* registers) {
    if (registers->orig_ax != SYSCALL_FUTEX) return false;
    const __u32 operation = registers->si & ~FUTEX_PRIVATE;
    const bool is_plain_wait = operation == FUTEX_WAIT || operation == FUTEX_WAIT_BITSET;
    return operation == FUTEX_LOCK_PI || (is_plain_wait && (__u32)registers->dx == 2);
}

static __always_inline void describe_kernel_lock(__u32 tid, struct probe_event* event) {
    const struct probe_note* note = note_of(tid);
    if (note->tid != tid || !note->lock) return;
    event->state = note->frozen_files ? PROBE_ASLEEP_ON_FROZEN_FILES : PROBE_ASLEEP_ON_KERNEL_LOCK;
    event->standing.object = note->frozen_files ?: note->lock;
}

static __noinline void describe_sleep(struct task_struct* task, unsigned int state,
                                      struct probe_event* event) {
    const struct pt_regs* registers = user_registers(task);
    event->standing.user_site = user_site_of(task);
    event->standing.kernel_site = task->thread.sp;
    event->state = PROBE_ASLEEP;
    if (state & TASK_STOPPED) {
        event->state = PROBE_STOPPED;
    } else if (state & TASK_TRACED) {
        event->state = PROBE_TRACED;
        event->standing.object = task->parent->pid;
    } else if ((state & TASK_FROZEN) || BPF_CORE_READ_BITFIELD(task, frozen)) {
        event->state = PROBE_FROZEN;
        event->standing.object = frozen_cgroup(task, state & TASK_FROZEN);
    } else if (BPF_CORE_READ_BITFIELD(task, in_iowait)) {
        event->state = PROBE_ASLEEP_FOR_IO;
    } else if (is_stuck(state)) {
        describe_kernel_lock(task->pid, event);
    } else if (is_in_futex(task, state)) {
        event->state = is_wait_for_lock(registers) ? PROBE_ASLEEP_ON_LOCK : PROBE_ASLEEP_ON_FUTEX;
        event->standing.object = registers->di;
    }
}

static __always_inline void describe_wait_for_cpu(struct task_struct* task,
                                                  struct probe_event* event) {
    event->state = PROBE_READY;
    if (!is_throttled(task)) return;
    event->state = PROBE_THROTTLED;
    if (is_vcpu(task->pid) || is_sampled(task->tgid, event->time))
        event->standing.object = throttled_cgroup(task);
}

static __always_inline void begin_event(struct probe_event* event, __u8 type,
                                        struct task_struct* task) {
    event->time = bpf_ktime_get_ns();
    event->type = type;
    event->tid = task->pid;
    event->pid = task->tgid;
    event->cpu = task->thread_info.cpu;
    event->switches = switches_of(task);
}

// Both cgroups change rarely, so they are told of only now and then.
static __noinline void tell_cgroup(struct task_struct* task, __u32 type) {
    struct probe_event event = {.detail = task->prio};
    begin_event(&event, type, task);
    const __u64 key = (__u64)type << 56 | event.tid;
    // One that ends has left its cgroup.
    if ((task->flags & PF_EXITING) || !is_news(key, event.time)) return;
    note_taken(key, event.time);
    event.standing.object = type == PROBE_IN_GROUP ? weighing_cgroup(task) : swapping_cgroup(task);
    if (event.standing.object) add_event(&event);
}

// On a crowded host most threads have no part in any stall, so they get half of the CPU's burst
// and of the ring. A run has many samples and a sleep has one stack, so sleeps get the last
// quarter.
static __always_inline bool spend_budget(struct task_struct* task, __u32 type, __u64 now) {
    const bool is_stranger = type != PROBE_SENDER && !is_preferred(task->pid, now) &&
                             !is_preferred(task->tgid, now) && !has_blocked_vcpu(task->tgid, now);
    const __u64 quarters = is_stranger ? 2 : type == PROBE_SAMPLE ? 3 : 4;
    if (bpf_ringbuf_query(&messages, BPF_RB_AVAIL_DATA) > MESSAGE_BYTES / 4 * quarters)
        return false;
    struct context* context = this_context();
    const __u64 burst = is_stranger ? CAPTURE_BURST / 2 : CAPTURE_BURST;
    if (!context || context->budget_used_until > now + burst) return false;
    if (context->budget_used_until < now) context->budget_used_until = now;
    context->budget_used_until += CAPTURE_COST;
    return true;
}

static __always_inline void copy_registers(const struct pt_regs* from, __u64* to) {
    to[0] = from->ax;
    to[1] = from->dx;
    to[2] = from->cx;
    to[3] = from->bx;
    to[4] = from->si;
    to[5] = from->di;
    to[6] = from->bp;
    to[7] = from->sp;
    to[8] = from->r8;
    to[9] = from->r9;
    to[10] = from->r10;
    to[11] = from->r11;
    to[12] = from->r12;
    to[13] = from->r13;
    to[14] = from->r14;
    to[15] = from->r15;
    to[16] = from->ip;
}

// glibc aligns a mutex, so none of its words crosses a page.
static __always_inline bool copy_mutex(struct task_struct* task, __u64* to) {
    const struct pt_regs* registers = user_registers(task);
    if (!is_wait_for_lock(registers) || registers->di % sizeof(*to)) return false;
    for (int i = 0; i < PROBE_MUTEX_WORDS; i++)
        if (!read_user(task, registers->di + i * sizeof(*to), &to[i], sizeof(*to))) return false;
    return true;
}

// Returns whether there was room for it.
static __noinline bool capture(void* hook, struct task_struct* task, __u32 type, __u32 parts) {
    const __u64 now = bpf_ktime_get_ns();
    if (!(parts & UNLIMITED) && !spend_budget(task, type, now)) return false;
    const __u32 switches = switches_of(task);
    struct probe_capture* out = 0;
    if ((parts & USER_STACK) && has_user_code(task)) {
        out = bpf_ringbuf_reserve(&messages, sizeof(*out) + PROBE_STACK_BYTES, 0);
        if (!out) return false;
        out->stack_bytes = read_user_pages(task, user_registers(task)->sp, (__u8*)(out + 1),
                                           PROBE_STACK_BYTES / PAGE_SIZE);
    } else {
        out = bpf_ringbuf_reserve(&messages, sizeof(*out), 0);
        if (!out) return false;
        out->stack_bytes = 0;
    }

    long size = 0;
    // perf's unwinder takes an interrupt that KVM lets in after an exit for the guest's, and stops.
    if ((parts & KERNEL_STACK) && (type == PROBE_SLEEP || (task->flags & PF_VCPU)))
        size = bpf_get_task_stack(task, out->kernel, sizeof(out->kernel), 0);
    else if (parts & KERNEL_STACK)
        size = bpf_get_stack(hook, out->kernel, sizeof(out->kernel), 0);
    out->type = type;
    out->tid = task->pid;
    out->pid = task->tgid;
    out->user_site = user_site_of(task);
    out->kernel_site = task->thread.sp;
    out->kernel_frames = size > 0 ? (__u64)size / sizeof(out->kernel[0]) : 0;
    out->switches = switches;
    if (!(parts & MUTEX) || !copy_mutex(task, out->mutex))
        __builtin_memset(out->mutex, 0, sizeof(out->mutex));
    out->time = now;
    out->memory_cgroup = parts & KERNEL_STACK ? full_memory_cgroup(task) : 0;
    copy_registers(user_registers(task), out->registers);
    if (!has_user_code(task)) out->registers[PROBE_IP] = 0;
    // The stack and the registers of another CPU's thread fit only if it has not run meanwhile.
    const bool has_run = task->on_cpu || switches_of(task) != switches;
    if (has_run && task != bpf_get_current_task_btf()) out->stack_bytes = 0;
    bpf_ringbuf_submit(out, BPF_RB_NO_WAKEUP);
    if (has_swapped && (parts & KERNEL_STACK)) tell_cgroup(task, PROBE_SWAPPED);
    return true;
}
