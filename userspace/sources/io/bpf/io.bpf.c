// SPDX-License-Identifier: GPL-2.0
// Follows each request that a VMM makes of the host's files, from its start to its end.
// Programs whose names begin with the same word are loaded together, or not at all.
#include "inspect.h"

char licence[] SEC("license") = "GPL";

// A thread has one at a time, so its id is the key.
static __always_inline int begin_call(__u32 fd, __u8 operation) {
    const __u64 thread = thread_of_vmm();
    return thread ? begin_request(thread, thread, fd, IO_BY_THREAD, operation, 0) : 0;
}

static __always_inline int end_call(void* hook) {
    const __u64 thread = thread_of_vmm();
    if (!thread) return 0;
    __u64 result = 0;
    bpf_get_func_ret(hook, &result);
    return end_request(slot_of(thread), result);
}

// read() and write() are left out: they are the whole host's commonest calls, and mostly no disk's.
#define FOLLOW_CALL(name, function, argument, fd, operation)                     \
    SEC("fentry/" #function)                                                     \
    int BPF_PROG(threads_##name, argument) { return begin_call(fd, operation); } \
    SEC("fexit/" #function)                                                      \
    int threads_##name##_end(void* hook) { return end_call(hook); }

FOLLOW_CALL(read, __x64_sys_pread64, struct pt_regs* registers, registers->di, IO_READ)
FOLLOW_CALL(write, __x64_sys_pwrite64, struct pt_regs* registers, registers->di, IO_WRITE)
FOLLOW_CALL(flush, __x64_sys_fdatasync, struct pt_regs* registers, registers->di, IO_FLUSH)
FOLLOW_CALL(read_vector, do_preadv, unsigned long fd, fd, IO_READ)
FOLLOW_CALL(write_vector, do_pwritev, unsigned long fd, fd, IO_WRITE)

// As a number. The verifier inlines this, so it is far cheaper than address_of().
static __always_inline __u64 first_argument(void* hook) {
    __u64 argument = 0;
    bpf_get_func_arg(hook, 0, &argument);
    return argument;
}

static __always_inline int begin_aio(__u64 request, const struct iocb* asked, bool is_flush) {
    const __u64 thread = thread_of_vmm();
    if (!thread) return 0;
    const bool is_write =
        asked->aio_lio_opcode == IOCB_CMD_PWRITE || asked->aio_lio_opcode == IOCB_CMD_PWRITEV;
    const __u8 operation = is_write ? IO_WRITE : IO_READ;
    return begin_request(thread, request, asked->aio_fildes, IO_BY_AIO,
                         is_flush ? IO_FLUSH : operation, word_at(request));
}

SEC("fentry/aio_prep_rw")
int BPF_PROG(aio_begin, void* request, const struct iocb* asked) {
    return begin_aio(first_argument(ctx), asked, false);
}

SEC("fentry/aio_fsync")
int BPF_PROG(aio_begin_flush, void* request, const struct iocb* asked) {
    return begin_aio(first_argument(ctx), asked, true);
}

// A request that is refused never completes.
SEC("fexit/io_submit_one")
int BPF_PROG(aio_submitted, void* context, void* asked, bool is_compat, int error) {
    const __u32 slot = own_slot();
    struct io_request* request = request_at(slot);
    if (!request || request->submitted) return 0;
    if (error)
        free_request(slot);
    else
        request->submitted = bpf_ktime_get_ns();
    return 0;
}

SEC("fentry/aio_complete")
int BPF_PROG(aio_end, struct aio_kiocb* request) {
    return end_request(slot_of(first_argument(ctx)), request->ki_res.res);
}

static __always_inline int operation_of(__u8 opcode) {
    switch (opcode) {
        case IORING_OP_READV:
        case IORING_OP_READ_FIXED:
        case IORING_OP_READ: return IO_READ;
        case IORING_OP_WRITEV:
        case IORING_OP_WRITE_FIXED:
        case IORING_OP_WRITE: return IO_WRITE;
        case IORING_OP_FSYNC: return IO_FLUSH;
        default: return -1;
    }
}

// The recorder gives it the older name where the kernel has that.
SEC("tp_btf/io_uring_submit_req")
int BPF_PROG(uring_begin, struct io_kiocb* request) {
    const __u64 thread = thread_of_vmm();
    if (!thread) return 0;
    const int operation = operation_of(request->opcode);
    const __u32 flags = request->flags;
    if (operation < 0 || (flags & IOSQE_CQE_SKIP_SUCCESS)) return 0;
    const __u32 fd = request->cqe.fd | (flags & IOSQE_FIXED_FILE ? IO_REGISTERED_FILE : 0);
    return begin_request(thread, address_of(request), fd, IO_BY_URING, operation, 0);
}

SEC("tp_btf/io_uring_complete")
int BPF_PROG(uring_end, void* ring, void* request) {
    const __u32 slot = request ? slot_of(address_of(request)) : IO_REQUESTS;
    if (slot >= IO_REQUESTS) return 0;
    return end_request(slot, BPF_CORE_READ((struct io_kiocb*)request, cqe.res));
}

// What would block is handed to a worker thread.
SEC("fentry/io_wq_submit_work")
int BPF_PROG(uring_work, struct io_wq_work* work) {
    const __u32 slot = slot_of(address_of(work) - bpf_core_field_offset(struct io_kiocb, work));
    struct io_request* request = request_at(slot);
    if (!request) return 0;
    request->tid = bpf_get_current_pid_tgid();
    request->submitted = 0;
    note_submitter(request->tid, slot);
    return 0;
}

SEC("fexit/io_wq_submit_work")
int uring_work_end(void* hook) {
    struct io_request* request = request_at(own_slot());
    if (request) request->submitted = bpf_ktime_get_ns();
    return 0;
}

// By bio. The submitter writes one, and the kernel's worker clears it. A clash makes io.max seem
// to have let a request go early.
static struct held_bio {
    __u64 bio, begin;
    __u32 request;
} held_bios[HELD_BIOS];
static __u32 held_bio_count;

static __always_inline void release_bio(struct held_bio* held) {
    struct io_request* request = request_at(held->request);
    held->bio = 0;
    __sync_fetch_and_sub(&held_bio_count, 1);
    if (!request || request->begin != held->begin) return;
    request->held_until = bpf_ktime_get_ns();
    __sync_fetch_and_sub(&request->held_bios, 1);
}

// The kernel calls it only for a cgroup with a limit.
SEC("fexit/__blk_throtl_bio")
int BPF_PROG(limits_hold, struct bio* bio, bool is_held) {
    const __u32 slot = own_slot();
    struct io_request* request = request_at(slot);
    if (!request || !is_held) return 0;
    const __u64 key = address_of(bio);
    struct held_bio* held = &held_bios[hash(key, 0) % HELD_BIOS];
    if (held->bio) release_bio(held);
    *held = (struct held_bio){key, request->begin, slot};
    __sync_fetch_and_add(&held_bio_count, 1);
    if (!request->held_from) request->held_from = bpf_ktime_get_ns();
    request->held_disk = number_of(bio->bi_bdev->bd_disk);
    __sync_fetch_and_add(&request->held_bios, 1);
    return 0;
}

SEC("tp_btf/block_bio_queue")
int BPF_PROG(limits_release, struct bio* bio) {
    if (!held_bio_count) return 0;
    const __u64 key = address_of(bio);
    struct held_bio* held = &held_bios[hash(key, 0) % HELD_BIOS];
    if (held->bio == key) release_bio(held);
    return 0;
}
