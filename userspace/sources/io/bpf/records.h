// SPDX-License-Identifier: GPL-2.0
// What the I/O programs and the recorder share. It stays in memory: no file holds any of it.
#pragma once

#include <linux/types.h>

#include "base/bpf/end_records.h"
#include "sources/kernel/bpf/records.h"

enum io_limit {
    IO_REQUESTS = 32768,
    IO_FILES = 4096,
    IO_MOST_PIDS = 4 << 20,
    IO_MOST_LISTED = 2048,  // of one VM's threads, kicks or memory slots
    IO_MOST_PEEKED = 4096,
    // Latencies have four buckets for each power of two, from a microsecond to four minutes.
    IO_FIRST_POWER = 10,
    IO_BUCKET_BITS = 2,
    IO_BUCKETS = 28 << IO_BUCKET_BITS,
};

// QEMU's struct VirtQueue, which is the same from 7.2 to 11.1. Each device has an array of 1,024.
struct qemu_queue {
    __u32 size;
    __u8 rings[60];
    __u16 finished;
    __u8 signalled[5];
    __u8 wants_kicks;
    __u16 index;
    __u32 in_use;
    __u64 vector, handler, device;
    __s32 interrupt[3], kick[3];  // each begins with its descriptor
    __u8 has_kick;
    __u64 links[2];
};

enum io_way { IO_BY_THREAD, IO_BY_AIO, IO_BY_URING };
enum io_operation { IO_READ, IO_WRITE, IO_FLUSH };

// One request of a VMM to the host's kernel. Times are CLOCK_MONOTONIC.
struct io_request {
    __u64 begin;      // 0 while the rest is not valid
    __u64 submitted;  // when it stopped depending on `tid`; 0 until then
    __u64 end;
    __u64 held_from, held_until;  // by io.max
    __u64 file_pointer;           // under aio
    __u32 held_bios, held_disk;
    __u32 pid, tid, fd;
    __u16 file;  // in the table of files; IO_FILES if it had no room
    __u8 way, operation;
    __u8 error;
};

// The finished requests on one descriptor. Its key is pid << 32 | fd.
struct io_file {
    __u64 last_end, sum, max;
    __u32 buckets[IO_BUCKETS];
};

// A descriptor with this bit is an index among io_uring's registered files.
#define IO_REGISTERED_FILE (1U << 31)

// What the iterators write: a process with a VM, or a vhost worker.
struct io_task {
    __u64 task, mm, kvm;
    __u32 pid;
};

enum io_thread_state { IO_RUNNING, IO_READY, IO_ASLEEP, IO_ASLEEP_HARD, IO_STOPPED };
enum io_thread_kind { IO_PLAIN, IO_SUBMITTER, IO_URING_WORKER, IO_VHOST_WORKER };

struct io_thread {
    __u32 tid, pid, switches;
    __s32 call, fd;  // its system call, and that call's first argument
    __u8 state, kind;
};

// An eventfd that KVM signals for its guest.
struct io_kick {
    __u64 eventfd, count;
};

struct io_vhost_queue {
    __u32 worker;
    char interface[16];  // the host's end of a NIC
};

struct io_memory_slot {
    __u64 address, size, guest_address;
};

struct io_descriptor {
    __u64 object;  // an eventfd's context, or a socket's sock
    struct probe_end end;
    __u32 mode, disk;
    __u8 is_frozen, has_unread_data;
};

// The recorder fills this in, runs a program, and reads the answer.
struct io_question {
    struct io_task of;
    __u64 address, end;
    __u32 number;  // a size, a descriptor or a request
    __u32 count;   // of the answer's items
};

union io_answer {
    struct io_thread threads[IO_MOST_LISTED];
    struct io_kick kicks[IO_MOST_LISTED];
    struct io_memory_slot slots[IO_MOST_LISTED];
    __u64 addresses[IO_MOST_LISTED];
    __u8 bytes[IO_MOST_PEEKED];
    struct io_descriptor descriptor;
    struct probe_cgroup cgroup;
};
