// SPDX-License-Identifier: GPL-2.0
// Describes what a thread's pipe or socket is owed. It reads none of their data.
#pragma once

#include "notes.h"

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
    describe_own_end(file, &out->end);
    if (out->end.kind == PROBE_TCP) out->delivery = delivery_of(sock_of(file));
    if (out->end.kind == PROBE_UNIX) copy_path(sock_of(file), out->path);
}
