// SPDX-License-Identifier: GPL-2.0
// The kernel's block devices.
#pragma once

#include "files.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct backing_dev_info {
    __u64 id;
    char dev_name[64];
};

struct gendisk {
    int major, first_minor;
    char disk_name[32];
    struct backing_dev_info* bdi;
    struct request_queue* queue;
    void* private_data;
};

struct block_device {
    struct gendisk* bd_disk;
};

struct bdev_inode {
    struct block_device bdev;
    struct inode vfs_inode;
};

struct request_queue {
    struct gendisk* disk;
    void* td;
    struct list_head blkg_list;
};

struct request {
    struct request_queue* q;
    __u64 start_time_ns;
    unsigned long deadline;
    unsigned int timeout;
};

struct bio {
    struct block_device* bi_bdev;
    __u32 bi_opf;
    struct bvec_iter {
        unsigned int bi_size;
    } bi_iter;
    struct bio_vec {
        struct page* bv_page;
    }* bi_io_vec;
};

#pragma clang attribute pop

// By plain loads, so only for a pointer that the verifier knows.
static __always_inline __u32 quick_number_of(struct gendisk* disk) {
    return disk->major << 20 | disk->first_minor;
}

static __always_inline __u32 number_of(struct gendisk* disk) {
    return BPF_CORE_READ(disk, major) << 20 | BPF_CORE_READ(disk, first_minor);
}

// Of the pages that are cached there. Null for a file system that has no disk, or several.
static __always_inline struct gendisk* disk_of(struct address_space* cache) {
    struct inode* inode = BPF_CORE_READ(cache, host);
    if ((BPF_CORE_READ(inode, i_mode) & S_IFMT) != S_IFBLK)
        return BPF_CORE_READ(inode, i_sb, s_bdev, bd_disk);
    const struct bdev_inode* device = HOLDER_OF((__u64)inode, struct bdev_inode, vfs_inode);
    return BPF_CORE_READ(device, bdev.bd_disk);
}
