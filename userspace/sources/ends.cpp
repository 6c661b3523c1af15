// SPDX-License-Identifier: GPL-2.0
#include "sources/ends.h"

#include <netinet/in.h>

#include <algorithm>
#include <bit>
#include <functional>

namespace kvmpt {
namespace {

bool is_same(const probe_address& one, const probe_address& other) {
    return one.port == other.port && std::ranges::equal(one.ip, other.ip);
}

bool stays_in_its_namespace(const probe_end& own) {
    const auto ip = std::bit_cast<in6_addr>(own.remote.ip);
    const bool is_loopback = IN6_IS_ADDR_V4MAPPED(&ip) && ip.s6_addr[12] == IN_LOOPBACKNET;
    return is_loopback || std::ranges::equal(own.local.ip, own.remote.ip);
}

// Each container has a 127.0.0.1 of its own. Until a connection is accepted, it is the listener's.
bool is_tcp_peer(const probe_end& own, const probe_end& end) {
    const bool is_local = stays_in_its_namespace(own);
    if (is_local && end.object != own.object) return false;
    if (end.remote.port) return is_same(end.local, own.remote) && is_same(end.remote, own.local);
    const bool takes_any = std::ranges::all_of(end.local.ip, std::logical_not());
    return is_local && end.local.port == own.remote.port &&
           (takes_any || is_same(end.local, own.remote));
}

bool is_other_end(const probe_end& own, u32 pid, const probe_end& end) {
    if (end.kind != own.kind) return false;
    if (own.kind == PROBE_TCP) return own.remote.port && is_tcp_peer(own, end);
    if (!own.object || end.object != own.object) return false;
    if (own.kind != PROBE_PIPE) return true;
    const bool may_be_own = end.holder.pid == pid && end.reads == end.writes;
    return (own.reads ? end.writes : end.reads) && !may_be_own;
}

}  // namespace

// Whoever handed a descriptor on is older, and one that keeps a pipe open both ways only keeps it.
probe_end other_end_among(std::span<const probe_end> all, const probe_end& own, u32 pid) {
    const auto rank = [](const probe_end& end) {
        return std::tuple(end.kind != 0, end.remote.port != 0, end.reads != end.writes, end.born);
    };
    probe_end best{};
    for (const probe_end& end : all)
        if (is_other_end(own, pid, end) && rank(end) > rank(best)) best = end;
    return best;
}

}  // namespace kvmpt
