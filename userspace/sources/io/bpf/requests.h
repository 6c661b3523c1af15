// SPDX-License-Identifier: GPL-2.0
// The tables of requests in flight, and of their files.
#pragma once

#include "base/bpf/user_memory.h"
#include "kernel_types.h"
#include "records.h"

// A key lives in one of this many slots, whose keys share a cache line.
enum { WAYS = 8, SUBMITTERS = 8192, HELD_BIOS = 4096 };

// The recorder sets this before the load.
const volatile __u64 long_request = 0;
// Only the recorder writes this.
__u8 vmm_pids[IO_MOST_PIDS / 8];

// Any context takes a slot by swapping its key in, and then owns it. The recorder reads them all,
// and frees those of VMMs that have ended.
__u64 request_keys[IO_REQUESTS] __attribute__((aligned(64)));
struct io_request requests[IO_REQUESTS];
__u64 file_keys[IO_FILES] __attribute__((aligned(64)));
struct io_file files[IO_FILES];
// It grows with each new file, so that the recorder need not search for those.
__u64 files_taken;
// Requests that found no slot, or no room in the ring. Any context adds to it.
__u64 lost_requests;

// By tid: its latest request. Each thread writes its own; a clash costs a detail of one request.
static struct submitter {
    __u32 tid, request;
} submitters[SUBMITTERS];

// Those that took long or failed, so that a recorder which is late misses none.
struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 20);
} long_requests SEC(".maps");

// Returns 0 for any other process.
static __always_inline __u64 thread_of_vmm(void) {
    const __u64 thread = bpf_get_current_pid_tgid();
    const __u32 pid = thread >> 32;
    return vmm_pids[pid / 8 % sizeof(vmm_pids)] & (1 << pid % 8) ? thread : 0;
}

static __always_inline __u32 first_way(__u64 key, __u32 slots) {
    __u32 first = hash(key, 0);
    // The compiler would use an "or" for the ways, whose bounds the verifier cannot follow.
    barrier_var(first);
    return first & (slots - WAYS);
}

// These two return `slots` for none.
static __always_inline __u32 find_slot(__u64* keys, __u32 slots, __u64 key) {
    const __u32 first = first_way(key, slots);
    const __u64* ways = &keys[first];
    for (__u32 way = 0; way < WAYS; way++)
        if (ways[way] == key) return first + way;
    return slots;
}

static __always_inline __u32 take_slot(__u64* keys, __u32 slots, __u64 key) {
    const __u32 known = find_slot(keys, slots, key);
    if (known < slots) return known;
    const __u32 first = first_way(key, slots);
    __u64* ways = &keys[first];
    for (__u32 way = 0; way < WAYS; way++) {
        const __u64 holder = ways[way] ?: __sync_val_compare_and_swap(&ways[way], 0, key);
        if (!holder || holder == key) return first + way;
    }
    return slots;
}

static __always_inline struct io_request* request_at(__u64 slot) {
    barrier_var(slot);
    return slot < IO_REQUESTS ? &requests[slot] : 0;
}

static __always_inline void free_request(__u32 slot) {
    requests[slot % IO_REQUESTS].begin = 0;
    barrier();
    request_keys[slot % IO_REQUESTS] = 0;
}

static __always_inline void note_submitter(__u32 tid, __u32 slot) {
    submitters[tid % SUBMITTERS] = (struct submitter){tid, slot};
}

// The slot of the present thread's latest request, if that is still in flight.
static __always_inline __u32 own_slot(void) {
    const __u32 tid = bpf_get_current_pid_tgid();
    const __u32 slot = submitters[tid % SUBMITTERS].request;
    const struct io_request* request = request_at(slot);
    return request && request->begin && request->tid == tid ? slot : IO_REQUESTS;
}

static __always_inline __u32 slot_of_file(__u32 pid, __u32 fd) {
    const __u64 key = (__u64)pid << 32 | fd;
    __u32 slot = find_slot(file_keys, IO_FILES, key);
    if (slot < IO_FILES) return slot;
    slot = take_slot(file_keys, IO_FILES, key);
    if (slot < IO_FILES) __sync_fetch_and_add(&files_taken, 1);
    return slot;
}

static __always_inline int begin_request(__u64 thread, __u64 key, __u32 fd, __u8 way,
                                         __u8 operation, __u64 file_pointer) {
    const __u32 slot = take_slot(request_keys, IO_REQUESTS, key);
    struct io_request* request = request_at(slot);
    if (!request) {
        __sync_fetch_and_add(&lost_requests, 1);
        return 0;
    }
    const __u32 pid = thread >> 32;
    const __u64 now = bpf_ktime_get_ns();
    *request = (struct io_request){.submitted = way == IO_BY_URING ? now : 0,
                                   .file_pointer = file_pointer,
                                   .pid = pid,
                                   .tid = thread,
                                   .fd = fd,
                                   .file = slot_of_file(pid, fd),
                                   .way = way,
                                   .operation = operation};
    barrier();
    request->begin = now;
    note_submitter(thread, slot);
    return 0;
}

static __always_inline __u32 bucket_of(__u64 latency) {
    __u64 rest = latency >> (IO_FIRST_POWER - IO_BUCKET_BITS);
    __u32 power = 0;
    for (__u32 step = 16; step; step /= 2) {
        const __u32 shift = rest >> step >> IO_BUCKET_BITS ? step : 0;
        rest >>= shift;
        power += shift;
    }
    const __u32 bucket = (power << IO_BUCKET_BITS) + rest % (1 << IO_BUCKET_BITS);
    return bucket < IO_BUCKETS ? bucket : IO_BUCKETS - 1;
}

static __always_inline void count_latency(__u64 slot, __u64 latency, __u64 now) {
    __u64 bucket = bucket_of(latency);
    barrier_var(slot);
    barrier_var(bucket);
    if (slot >= IO_FILES || bucket >= IO_BUCKETS) return;
    struct io_file* file = &files[slot];
    file->last_end = now;
    if (latency > file->max) file->max = latency;
    __sync_fetch_and_add(&file->sum, latency);
    __sync_fetch_and_add(&file->buckets[bucket], 1);
}

// Of the storage. Other errors say that the VMM should ask again, or in another way.
static __always_inline bool is_failure(int result) {
    enum { EIO = 5, EFBIG = 27, ENOSPC = 28, EROFS = 30, ENODATA = 61, ETIMEDOUT = 110 };
    enum { EBADE = 52, ENOLINK = 67, ENOTCONN = 107, ESTALE = 116, EREMOTEIO = 121, EDQUOT = 122 };
    if (result >= 0) return false;
    const int error = -result;
    return error == EIO || error == EFBIG || error == ENOSPC || error == EROFS || error == EBADE ||
           error == ENODATA || error == ENOLINK || error == ENOTCONN || error == ETIMEDOUT ||
           error == ESTALE || error == EREMOTEIO || error == EDQUOT;
}

// The verifier checks a global function only once.
__noinline int end_request(__u32 slot, int result) {
    struct io_request* request = request_at(slot);
    if (!request || !request->begin) return 0;
    request->end = bpf_ktime_get_ns();
    const __u64 latency = request->end - request->begin;
    count_latency(request->file, latency, request->end);
    request->error = is_failure(result) ? -result : 0;
    if ((latency >= long_request || request->error) &&
        bpf_ringbuf_output(&long_requests, request, sizeof(*request), BPF_RB_NO_WAKEUP))
        __sync_fetch_and_add(&lost_requests, 1);
    free_request(slot);
    return 0;
}

static __always_inline __u32 slot_of(__u64 key) {
    return find_slot(request_keys, IO_REQUESTS, key);
}
