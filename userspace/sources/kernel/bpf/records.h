// SPDX-License-Identifier: GPL-2.0
// What the BPF programs and the recorder share. It stays in memory: no file holds any of it.
#pragma once

#include <linux/types.h>

enum probe_limit {
    PROBE_KERNEL_FRAMES = 48,
    PROBE_STACK_BYTES = 24 << 10,
    PROBE_CGROUP_LEVELS = 8,
    PROBE_CGROUP_NAME = 128,
    PROBE_KEPT_COMMAND_LINE = 8 << 10,  // of a VMM that has ended; at least half gets filled
    PROBE_COMMAND_LINE = 28 << 10,      // an iterator writes less than 32 KiB at once
    PROBE_MUTEX_WORDS = 5,
    PROBE_MAX_TIDS = 4 << 20,
    PROBE_PREFERRED = 4096,
};

enum probe_event_type {
    PROBE_SWITCH,        // tid: who left; other: who came
    PROBE_WAKE,          // tid: who was woken; other: by whom
    PROBE_MOVE,          // tid: who now waits for `cpu`
    PROBE_SNAPSHOT,      // tid: whose standing this is
    PROBE_SIGNAL,        // tid: the target; other: the sender; detail: the signal
    PROBE_LONG_HANDLER,  // it ends now; object: its function; detail: its microseconds
    PROBE_PAGE_ASKED,    // tid: the vCPU; object: a key for the page
    PROBE_PAGE_FETCHED,  // tid: KVM's worker; object: that key
    PROBE_IN_GROUP,      // object: the cgroup that gives `tid` its share of the CPU; detail: its
                         // priority
    PROBE_SWAPPED,       // object: what last pushed the memory of `tid` out, as a cgroup
};

enum probe_state {
    PROBE_UNKNOWN,
    PROBE_RUNNING,
    PROBE_READY,
    PROBE_THROTTLED,  // object: the cgroup
    PROBE_ASLEEP,
    PROBE_ASLEEP_FOR_IO,
    PROBE_ASLEEP_ON_FUTEX,  // object: its address
    PROBE_ASLEEP_ON_LOCK,   // likewise
    PROBE_STOPPED,
    PROBE_TRACED,                  // object: the tracer
    PROBE_FROZEN,                  // object: the cgroup
    PROBE_ASLEEP_ON_KERNEL_LOCK,   // object: its address, with a tag
    PROBE_ASLEEP_ON_FROZEN_FILES,  // object: their device number
};

// In the low bits of a lock's address.
enum probe_lock_tag {
    PROBE_MUTEX,
    PROBE_RWSEM,
    PROBE_MMAP_LOCK,
    PROBE_OTHER_LOCK,
    PROBE_LOCK_TAGS
};

// What ended a sleep.
enum probe_source {
    PROBE_BY_TASK,       // detail: its CPU
    PROBE_BY_INTERRUPT,  // of no kind below
    PROBE_BY_TIMER,
    PROBE_BY_DISK,     // detail: its device number; other_pid: the microseconds that it took, or 0
    PROBE_BY_IRQ,      // detail: its number
    PROBE_BY_NETWORK,  // other: the thread whose CPU it was, which sent it if it was local
    PROBE_BY_SIGNAL,   // from a task
    PROBE_BY_KILL,
};

// Why a thread is off its CPU.
struct probe_standing {
    __u64 object;
    // Hashes that tell one call site in user code, and one in the kernel, from another.
    __u32 user_site, kernel_site;
};

// Times are CLOCK_MONOTONIC.
struct probe_event {
    __u64 time;
    struct probe_standing standing;
    __u32 tid, pid, other, other_pid;
    __u32 detail;    // on a switch: the kernel's priority of `other`
    __u32 sequence;  // its position in its ring, plus one; written last
    __u16 cpu;
    __u16 switches, other_switches;  // how often each has left a CPU; shows missing events
    __u8 type, state, source;
};

// One CPU's ring of events begins with this.
struct probe_cpu {
    __u64 head;
    __u32 tid, pid, priority;  // of what runs there
    __u32 is_known;
} __attribute__((aligned(64)));

enum probe_message_type {
    PROBE_SAMPLE,  // the thread was running
    PROBE_SLEEP,   // it was asleep, or about to be
    PROBE_SENDER,  // it sent a signal to a vCPU's thread
    PROBE_CGROUP,
};

enum probe_controller {
    PROBE_CPU,
    PROBE_MEMORY,
    PROBE_FREEZER,
    PROBE_CPU_WEIGHT,
    PROBE_HOST_MEMORY,  // these two stand for no cgroup
    PROBE_RECLAIMER,    // the first name is that of a process which asked for it
};

struct probe_cgroup {
    __u32 type, controller;
    __u64 id;
    // The CPU's quota and period, or memory's high and max limits in pages.
    __u64 limits[2];
    __u32 levels;
    char names[PROBE_CGROUP_LEVELS][PROBE_CGROUP_NAME];  // the innermost first
    __u32 shares[PROBE_CGROUP_LEVELS];                   // of the CPU, likewise; 1024 is usual
};

// DWARF's numbers.
enum probe_register { PROBE_SP = 7, PROBE_IP = 16, PROBE_REGISTERS };

// The registers, the mutex and the stack's bytes can hold guest data.
struct probe_capture {
    __u32 type, tid, pid;
    __u32 user_site, kernel_site;
    __u32 kernel_frames, stack_bytes;
    __u32 switches;
    __u64 time;
    __u64 memory_cgroup;               // one with a limit, or 0
    __u64 registers[PROBE_REGISTERS];  // the user's; the IP is 0 in a kernel thread
    __u64 mutex[PROBE_MUTEX_WORDS];    // the one that it waits for, or zeros
    __u64 kernel[PROBE_KERNEL_FRAMES];
    // `stack_bytes` from the stack pointer on follow.
};

// What the iterator writes for each thread.
struct probe_thread {
    __u32 tid, own_tid;  // the second is in its own pid namespace
};

// A thread or process that a stall is known to involve.
struct probe_preference {
    __u64 until;
    __u32 task;
};

struct probe_command_line {
    __u64 size;
    __u8 words[PROBE_KEPT_COMMAND_LINE];
};

// Each of the recorder's threads has a place of its own for the name.
enum probe_asker { PROBE_POLLER, PROBE_INSPECTOR, PROBE_ASKERS };

struct probe_symbol {
    __u64 address;
    __u32 asker;
};
