// SPDX-License-Identifier: GPL-2.0
// What the BPF programs tell of pipes, sockets, FUSE and userfaultfd. It stays in memory.
#pragma once

#include <linux/types.h>

// A process, which may have ended by the time that anybody asks.
struct probe_actor {
    __u32 pid;
    char name[16];
};

enum probe_file_kind {
    PROBE_OTHER_FILE,
    PROBE_PIPE,
    PROBE_UNIX,
    PROBE_TCP,
    PROBE_FUSE,
    PROBE_UFFD
};

struct probe_address {
    __u8 ip[16];  // IPv4 is mapped into IPv6
    __u16 port;
};

// One end of a conversation.
struct probe_end {
    // A pipe, a Unix sock, TCP's network namespace, FUSE's connection, or the pid whose faults a
    // userfaultfd serves.
    __u64 object;
    __u64 born;  // its process
    struct probe_address local, remote;
    struct probe_actor holder;
    __u32 threads;
    __u8 kind, reads, writes;
};
