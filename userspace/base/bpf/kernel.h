// SPDX-License-Identifier: GPL-2.0
// The few fields of the kernel that the probes read. libbpf finds their real places at load.
#pragma once

#include <linux/bpf.h>
#include <linux/types.h>
#include <stdbool.h>

// These need the types above.
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

enum {
    TASK_INTERRUPTIBLE = 0x1,
    TASK_UNINTERRUPTIBLE = 0x2,
    TASK_STOPPED = 0x4,
    TASK_TRACED = 0x8,
    TASK_DEAD = 0x80,
    TASK_WAKING = 0x200,
    TASK_NOLOAD = 0x400,
    TASK_FROZEN = 0x8000,
};
enum {
    PF_VCPU = 0x1,
    PF_EXITING = 0x4,
    PF_IO_WORKER = 0x10,
    PF_WQ_WORKER = 0x20,
    PF_KTHREAD = 0x200000
};
enum { TIMER_SOFTIRQ = 1, NET_TX_SOFTIRQ, NET_RX_SOFTIRQ };
enum { SIGKILL = 9, SIGSTOP = 19, SIGTTOU = 22 };
enum { FUTEX_WAIT = 0, FUTEX_LOCK_PI = 6, FUTEX_WAIT_BITSET = 9, FUTEX_PRIVATE = 128 };
enum { SYSCALL_FUTEX = 202, PAGE_SIZE = 4096 };

enum cgroup_subsys_id { memory_cgrp_id, freezer_cgrp_id, io_cgrp_id, cpu_cgrp_id };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct pt_regs {
    unsigned long r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di;
    unsigned long orig_ax, ip, sp;
};

typedef struct {
    unsigned long sig[1];
} sigset_t;

struct kernfs_node {
    const char* name;
};

struct cgroup_subsys_state {
    struct cgroup* cgroup;
    struct cgroup_subsys_state* parent;
};

struct cgroup {
    struct cgroup_subsys_state self;
    struct kernfs_node* kn;
    int level;
    struct cgroup_subsys_state* subsys[1];
    struct cgroup_freezer_state {
        bool freeze;
    } freezer;
};

struct css_set {
    struct cgroup_subsys_state* subsys[1];
    struct cgroup* dfl_cgrp;
};

struct mem_cgroup {
    struct cgroup_subsys_state css;
    struct page_counter {
        struct {
            long long counter;
        } usage;
        unsigned long high, max;
    } memory;
};

struct task_group {
    struct cgroup_subsys_state css;
    unsigned long shares;
    struct task_group* parent;
    struct cfs_bandwidth {
        long long period;
        __u64 quota;
    } cfs_bandwidth;
};

struct cfs_rq {
    struct task_group* tg;
    int throttled, throttle_count;
};

struct sched_entity {
    struct sched_entity* parent;
    struct cfs_rq* cfs_rq;
};

typedef struct {
    long long counter;
} atomic_long_t;

struct mutex {
    atomic_long_t owner;
};

struct rw_semaphore {
    atomic_long_t owner;
};

struct mm_struct {
    void* pgd;
    struct rw_semaphore mmap_lock;
    struct task_struct* owner;
    unsigned long arg_start, arg_end;
};

struct list_head {
    struct list_head* next;
};

struct hlist_head {
    struct hlist_node {
        struct hlist_node* next;
    }* first;
};

// It has a number in each pid namespace, the host's first.
struct pid {
    unsigned int level;
    struct hlist_head tasks[1];
    struct upid {
        int nr;
    } numbers[1];
};

struct signal_struct {
    int nr_threads;
    struct list_head thread_head;
};

struct task_struct {
    struct thread_info {
        __u32 cpu;
    } thread_info;
    unsigned int __state, flags, on_cpu;
    int prio, pid, tgid;
    struct sched_entity se;
    struct task_group* sched_task_group;
    __u64 start_time;
    void *worker_private, *reclaim_state, *bio_list;
    bool throttled;
    unsigned in_iowait : 1, frozen : 1;
    unsigned long nvcsw, nivcsw;
    char comm[16];
    void* stack;
    struct task_struct *parent, *group_leader;
    struct signal_struct* signal;
    struct list_head thread_node;
    struct files_struct* files;
    struct pid* thread_pid;
    struct hlist_node pid_links[1];
    struct mm_struct* mm;
    struct css_set* cgroups;
    struct hlist_head preempt_notifiers;
    sigset_t blocked;
    struct sigpending {
        sigset_t signal;
    } pending;
    struct thread_struct {
        unsigned long sp;
    } thread;
};

struct irqaction {
    int (*handler)(int, void*);
};

struct hrtimer {
    enum hrtimer_restart { HRTIMER_NORESTART } (*function)(struct hrtimer*);
};

struct llist_head {
    struct llist_node* first;
};

// It begins with its node.
struct irq_work {
    void (*func)(struct irq_work*);
};

struct bpf_iter__task {
    struct bpf_iter_meta {
        struct seq_file* seq;
    }* meta;
    struct task_struct* task;
};

struct pcpu_hot {
    int preempt_count;
};

#pragma clang attribute pop

extern const struct llist_head raised_list __ksym __weak;
// Each kernel has one of the two.
extern const int __preempt_count __ksym __weak;
extern const struct pcpu_hot pcpu_hot __ksym __weak;

static __always_inline __u32 hash(__u64 first, __u64 second) {
    const __u64 golden_ratio = 0x9e3779b97f4a7c15;
    return (first * golden_ratio + second) * golden_ratio >> 32;
}

static __always_inline __u64 word_at(__u64 address) {
    __u64 word = 0;
    bpf_probe_read_kernel(&word, sizeof(word), (const void*)address);
    return word;
}

// The verifier allows no arithmetic on a pointer that it knows.
static __always_inline __u64 address_of(const void* pointer) { return word_at((__u64)&pointer); }

// The structure whose `field` is at that address.
#define HOLDER_OF(address, type, field) ((type*)((address) - bpf_core_field_offset(type, field)))
