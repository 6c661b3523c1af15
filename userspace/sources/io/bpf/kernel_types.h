// SPDX-License-Identifier: GPL-2.0
// The fields of the kernel's I/O that the programs read. libbpf finds their offsets at load.
#pragma once

#include "base/bpf/disks.h"
#include "base/bpf/sockets.h"

enum { PF_USER_WORKER = 0x4000 };
enum { IOCB_CMD_PWRITE = 1, IOCB_CMD_PWRITEV = 8 };
enum { IOSQE_FIXED_FILE = 1 << 0, IOSQE_CQE_SKIP_SUCCESS = 1 << 6 };
enum {
    IORING_OP_READV = 1,
    IORING_OP_WRITEV = 2,
    IORING_OP_FSYNC = 3,
    IORING_OP_READ_FIXED = 4,
    IORING_OP_WRITE_FIXED = 5,
    IORING_OP_READ = 22,
    IORING_OP_WRITE = 23,
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct iocb {
    __u16 aio_lio_opcode;
    __u32 aio_fildes;
};

// It begins with its kiocb, or with its fsync_iocb, and each of those with its file.
struct aio_kiocb {
    struct {
        struct {
            int counter;
        } refs;
    } ki_refcnt;
    struct io_event {
        __s64 res;
    } ki_res;
};

struct io_kiocb {
    __u8 opcode;
    unsigned int flags;
    struct io_cqe {
        int fd, res;
    } cqe;
    struct io_wq_work {
        int cancel_seq;
    } work;
};

struct eventfd_ctx {
    struct wait_queue_head {
        struct list_head head;
    } wqh;
    __u64 count;
};

struct _ioeventfd {
    struct eventfd_ctx* eventfd;
};

struct kvm_memory_slot {
    __u64 base_gfn;
    unsigned long npages, userspace_addr;
};

struct kvm_memslots {
    struct hlist_head id_hash[128];
    int node_idx;
};

struct kvm {
    struct mm_struct* mm;
    struct kvm_memslots* memslots[1];
    struct list_head ioeventfds;
};

#pragma clang attribute pop
