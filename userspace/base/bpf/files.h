// SPDX-License-Identifier: GPL-2.0
// The kernel's open files.
#pragma once

#include "kernel.h"

enum { ANON_INODE_FS_MAGIC = 0x09041934, FUSE_SUPER_MAGIC = 0x65735546 };
enum { S_IFMT = 0170000, S_IFSOCK = 0140000, S_IFREG = 0100000, S_IFBLK = 0060000 };
enum { S_IFDIR = 0040000, S_IFCHR = 0020000, S_IFIFO = 0010000 };
enum { FMODE_READ = 1, FMODE_WRITE = 2 };
enum { SB_FREEZE_LEVELS = 3, SB_FREEZE_COMPLETE = 4 };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct percpu_rw_semaphore {
    unsigned int* read_count;
};

struct address_space {
    struct inode* host;
};

struct inode {
    struct rw_semaphore i_rwsem;
    unsigned short i_mode;
    unsigned long i_ino;
    __u32 i_rdev;
    struct super_block {
        __u32 s_dev;
        unsigned long s_magic;
        struct dentry* s_root;
        struct block_device* s_bdev;
        struct backing_dev_info* s_bdi;
        void* s_fs_info;
        struct sb_writers {
            unsigned short frozen;
            struct percpu_rw_semaphore rw_sem[SB_FREEZE_LEVELS];
        } s_writers;
    }* i_sb;
};

struct dentry {
    struct inode* d_inode;
    struct super_block* d_sb;
    struct qstr {
        const unsigned char* name;
    } d_name;
};

struct file {
    struct path {
        struct dentry* dentry;
    } f_path;
    struct inode* f_inode;
    struct address_space* f_mapping;
    unsigned int f_mode;
    void* private_data;
};

struct files_struct {
    struct fdtable {
        unsigned int max_fds;
        struct file** fd;
    }* fdt;
};

struct bpf_iter__task_file {
    struct bpf_iter_meta* meta;
    struct task_struct* task;
    struct file* file;
};

#pragma clang attribute pop

static __always_inline __u32 type_of(struct file* file) {
    return BPF_CORE_READ(file, f_inode, i_mode) & S_IFMT;
}

// The field's size differs from kernel to kernel.
static __always_inline __u32 freeze_level_of(const struct super_block* super) {
    return BPF_CORE_READ_BITFIELD_PROBED(super, s_writers.frozen);
}

// Null if it has none of that number.
static __always_inline struct file* file_of(struct task_struct* task, __u32 fd) {
    const struct fdtable* table = BPF_CORE_READ(task, files, fdt);
    if (fd >= BPF_CORE_READ(table, max_fds)) return 0;
    return (struct file*)word_at((__u64)BPF_CORE_READ(table, fd) + fd * sizeof(void*));
}

// Anybody can give a file of their own that name.
static __always_inline bool is_anonymous_file(struct file* file, const char* prefix, int length) {
    char name[16] = {};
    if (BPF_CORE_READ(file, f_inode, i_sb, s_magic) != ANON_INODE_FS_MAGIC) return false;
    bpf_probe_read_kernel_str(name, sizeof(name), BPF_CORE_READ(file, f_path.dentry, d_name.name));
    for (int i = 0; i < length; i++)
        if (name[i] != prefix[i]) return false;
    return true;
}
