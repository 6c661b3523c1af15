// SPDX-License-Identifier: GPL-2.0
// The kernel's sockets.
#pragma once

#include "files.h"

enum {
    AF_UNIX = 1,
    AF_INET = 2,
    AF_INET6 = 10,
    IPPROTO_TCP = 6,
    TCP_SYN_SENT = 2,
    TCP_LISTEN = 10
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct in6_addr {
    union {
        __u8 u6_addr8[16];
    } in6_u;
};

struct sock {
    struct sock_common {
        __u32 skc_daddr, skc_rcv_saddr;
        __u16 skc_dport, skc_num;
        unsigned short skc_family;
        unsigned char skc_state;
        struct {
            struct net* net;
        } skc_net;
        struct in6_addr skc_v6_daddr, skc_v6_rcv_saddr;
    } __sk_common;
    struct sk_buff_head {
        __u32 qlen;
    } sk_receive_queue;
    __u16 sk_protocol;
    struct socket* sk_socket;
};

// Each of these three begins with its sock.
struct unix_sock {
    struct sock* peer;
    struct unix_address {
        int len;
        struct sockaddr_un {
            char sun_path[108];
        } name[0];
    }* addr;
};

struct inet_connection_sock {
    struct {
        __u32 lrcvtime;
    } icsk_ack;
};

struct tcp_sock {
    __u32 write_seq, snd_una, snd_wnd, lsndtime;
};

struct socket {
    struct file* file;
    struct sock* sk;
};

#pragma clang attribute pop

// Null for any other file.
static __always_inline struct sock* sock_of(struct file* file) {
    if (type_of(file) != S_IFSOCK) return 0;
    const struct socket* socket = BPF_CORE_READ(file, private_data);
    return BPF_CORE_READ(socket, sk);
}
