// SPDX-License-Identifier: GPL-2.0
// Describes the ends of pipes, sockets, FUSE and userfaultfd. It reads none of their data.
#pragma once

#include <bpf/bpf_endian.h>

#include "base/bpf/sockets.h"
#include "notes.h"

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

static __always_inline __u8 delivery_of(struct sock* sock) {
    const struct tcp_sock* tcp = (struct tcp_sock*)sock;
    if (BPF_CORE_READ(sock, __sk_common.skc_state) == TCP_SYN_SENT) return PROBE_CONNECTING;
    if (BPF_CORE_READ(tcp, write_seq) == BPF_CORE_READ(tcp, snd_una)) return PROBE_ACKNOWLEDGED;
    return BPF_CORE_READ(tcp, snd_wnd) ? PROBE_UNACKNOWLEDGED : PROBE_NO_ROOM;
}

// Whether the other end has yet to take, or over TCP to answer, what this one last sent.
static __always_inline bool is_owed(struct sock* sock) {
    const struct sock* peer = peer_of(sock);
    if (is_unix(sock)) return BPF_CORE_READ(peer, sk_receive_queue.qlen);
    const __u32 sent = BPF_CORE_READ((struct tcp_sock*)sock, lsndtime);
    const __u32 heard = BPF_CORE_READ((struct inet_connection_sock*)sock, icsk_ack.lrcvtime);
    return is_tcp(sock) && (delivery_of(sock) != PROBE_ACKNOWLEDGED || (__s32)(sent - heard) > 0);
}

// Either end may have the name.
static __always_inline void copy_path(struct sock* sock, char* to) {
    const struct unix_address* address = name_of(peer_of(sock)) ?: name_of(sock);
    const __u64 family = sizeof(short);
    __u64 size = BPF_CORE_READ(address, len) - family;
    barrier_var(size);
    if (size >= PROBE_SOCKET_PATH) return;
    const __u64 name = (__u64)address + bpf_core_field_offset(struct unix_address, name);
    bpf_probe_read_kernel(to, size, (void*)(name + family));
}

static __always_inline void describe_conversation(struct file* file, struct probe_clues* out) {
    describe_end(file, &out->end);
    struct sock* sock = sock_of(file);
    if (out->end.kind == PROBE_TCP) out->delivery = delivery_of(sock);
    if (out->end.kind == PROBE_UNIX) {
        const struct sock* peer = peer_of(sock);
        out->end.object = BPF_CORE_READ(peer, sk_socket) ? (__u64)peer : (__u64)name_of(peer);
        copy_path(sock, out->path);
    }
    // Its mount begins with its connection.
    if (BPF_CORE_READ(file, f_inode, i_sb, s_magic) == FUSE_SUPER_MAGIC) {
        out->end.kind = PROBE_FUSE;
        out->end.object = word_at((__u64)BPF_CORE_READ(file, f_inode, i_sb, s_fs_info));
    }
}
