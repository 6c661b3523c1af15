// SPDX-License-Identifier: GPL-2.0
// Describes the ends of pipes, sockets, FUSE and userfaultfd. It reads none of their data.
#pragma once

#include <bpf/bpf_endian.h>

#include "end_records.h"
#include "sockets.h"

enum { FUSE_DEVICE = 10 << 20 | 229 };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct userfaultfd_ctx {
    struct mm_struct* mm;
};

struct fuse_dev {
    struct fuse_chan {
        void* conn;
    }* chan;
};

#pragma clang attribute pop

static __always_inline void name_actor(struct probe_actor* actor, struct task_struct* task) {
    actor->pid = BPF_CORE_READ(task, tgid);
    BPF_CORE_READ_INTO(&actor->name, task, group_leader, comm);
}

static __always_inline void copy_address(struct probe_address* to, __u32 version_4) {
    if (version_4) {
        to->ip[10] = to->ip[11] = 0xff;
        __builtin_memcpy(&to->ip[12], &version_4, sizeof(version_4));
    }
}

static __always_inline bool is_tcp(struct sock* sock) {
    const __u16 family = BPF_CORE_READ(sock, __sk_common.skc_family);
    return (family == AF_INET || family == AF_INET6) &&
           BPF_CORE_READ(sock, sk_protocol) == IPPROTO_TCP;
}

static __always_inline bool is_unix(struct sock* sock) {
    return BPF_CORE_READ(sock, __sk_common.skc_family) == AF_UNIX;
}

static __always_inline struct sock* peer_of(struct sock* sock) {
    return BPF_CORE_READ((struct unix_sock*)sock, peer);
}

static __always_inline const struct unix_address* name_of(const struct sock* sock) {
    return BPF_CORE_READ((struct unix_sock*)sock, addr);
}

static __always_inline void describe_tcp(struct sock* sock, struct probe_end* out) {
    out->kind = PROBE_TCP;
    out->object = (__u64)BPF_CORE_READ(sock, __sk_common.skc_net.net);
    out->local.port = BPF_CORE_READ(sock, __sk_common.skc_num);
    out->remote.port = bpf_ntohs(BPF_CORE_READ(sock, __sk_common.skc_dport));
    if (BPF_CORE_READ(sock, __sk_common.skc_family) == AF_INET) {
        copy_address(&out->local, BPF_CORE_READ(sock, __sk_common.skc_rcv_saddr));
        copy_address(&out->remote, BPF_CORE_READ(sock, __sk_common.skc_daddr));
    } else if (bpf_core_field_exists(sock->__sk_common.skc_v6_daddr)) {
        BPF_CORE_READ_INTO(&out->local.ip, sock, __sk_common.skc_v6_rcv_saddr);
        BPF_CORE_READ_INTO(&out->remote.ip, sock, __sk_common.skc_v6_daddr);
    }
}

// Older kernels begin the device with its connection.
static __always_inline __u64 connection_of(struct fuse_dev* device) {
    if (bpf_core_field_exists(device->chan)) return (__u64)BPF_CORE_READ(device, chan, conn);
    return word_at((__u64)device);
}

static __always_inline void describe_end(struct file* file, struct probe_end* out) {
    const __u32 type = type_of(file), mode = BPF_CORE_READ(file, f_mode);
    void* private = BPF_CORE_READ(file, private_data);
    struct sock* sock = sock_of(file);
    out->reads = mode & FMODE_READ;
    out->writes = mode & FMODE_WRITE;
    if (type == S_IFIFO) {
        out->kind = PROBE_PIPE;
        out->object = (__u64) private;
    } else if (sock && is_unix(sock)) {
        out->kind = PROBE_UNIX;
        // A connection that has not been accepted shares the name of its listener.
        const bool listens = BPF_CORE_READ(sock, __sk_common.skc_state) == TCP_LISTEN;
        out->object = listens ? (__u64)name_of(sock) : (__u64)sock;
    } else if (sock && is_tcp(sock)) {
        describe_tcp(sock, out);
    } else if (type == S_IFCHR && BPF_CORE_READ(file, f_inode, i_rdev) == FUSE_DEVICE) {
        out->kind = PROBE_FUSE;
        out->object = connection_of(private);
    } else if (bpf_core_type_exists(struct userfaultfd_ctx) &&
               is_anonymous_file(file, "[userfaultfd]", sizeof("[userfaultfd]"))) {
        out->kind = PROBE_UFFD;
        out->object = BPF_CORE_READ((struct userfaultfd_ctx*)private, mm, owner, tgid);
    }
}

// The same, but with the `object` that its other end has.
static __always_inline void describe_own_end(struct file* file, struct probe_end* out) {
    describe_end(file, out);
    if (out->kind == PROBE_UNIX) {
        const struct sock* peer = peer_of(sock_of(file));
        out->object = BPF_CORE_READ(peer, sk_socket) ? (__u64)peer : (__u64)name_of(peer);
    }
    // Its mount begins with its connection.
    if (BPF_CORE_READ(file, f_inode, i_sb, s_magic) == FUSE_SUPER_MAGIC) {
        out->kind = PROBE_FUSE;
        out->object = word_at((__u64)BPF_CORE_READ(file, f_inode, i_sb, s_fs_info));
    }
}

SEC("iter/task_file")
int list_ends(struct bpf_iter__task_file* step) {
    struct task_struct* task = step->task;
    struct file* file = step->file;
    if (!task || !file) return 0;
    struct probe_end end = {};
    describe_end(file, &end);
    if (!end.kind) return 0;
    name_actor(&end.holder, task);
    end.born = task->group_leader->start_time;
    end.threads = task->signal->nr_threads;
    bpf_seq_write(step->meta->seq, &end, sizeof(end));
    return 0;
}
