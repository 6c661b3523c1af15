// SPDX-License-Identifier: GPL-2.0
// The kernel's open files.
#pragma once

#include "kernel.h"

enum { ANON_INODE_FS_MAGIC = 0x09041934 };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct inode {
    unsigned short i_mode;
    unsigned long i_ino;
    __u32 i_rdev;
    struct super_block {
        __u32 s_dev;
        unsigned long s_magic;
        struct sb_writers {
            unsigned short frozen;
        } s_writers;
    }* i_sb;
};

struct dentry {
    struct inode* d_inode;
    struct qstr {
        const unsigned char* name;
    } d_name;
};

struct file {
    struct path {
        struct dentry* dentry;
    } f_path;
    struct inode* f_inode;
    void* private_data;
};

struct bpf_iter__task_file {
    struct bpf_iter_meta* meta;
    struct task_struct* task;
    struct file* file;
};

#pragma clang attribute pop

// Anybody can give a file of their own that name.
static __always_inline bool is_anonymous_file(struct file* file, const char* prefix, int length) {
    char name[16] = {};
    if (BPF_CORE_READ(file, f_inode, i_sb, s_magic) != ANON_INODE_FS_MAGIC) return false;
    bpf_probe_read_kernel_str(name, sizeof(name), BPF_CORE_READ(file, f_path.dentry, d_name.name));
    for (int i = 0; i < length; i++)
        if (name[i] != prefix[i]) return false;
    return true;
}
