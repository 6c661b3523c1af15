// SPDX-License-Identifier: GPL-2.0
// Who is at the other end, and who only looks like it.
#include "sources/ends.h"

#include <arpa/inet.h>
#include <gtest/gtest.h>

namespace kvmpt {
namespace {

constexpr u32 waiter = 10, peer = 20, outsider = 30;
constexpr u64 own_namespace = 1, other_namespace = 2, pipe_object = 3;

probe_address address(const std::string& ip, u16 port) {
    probe_address made{.port = port};
    inet_pton(AF_INET6, ip.c_str(), made.ip);
    return made;
}

// A higher pid is younger.
probe_end tcp(u32 pid, u64 net, probe_address local, probe_address remote = {}) {
    return {net, pid, local, remote, {pid}, 1, PROBE_TCP, true, true};
}

probe_end pipe_end(u32 pid, bool reads, bool writes) {
    return {pipe_object, pid, {}, {}, {pid}, 1, PROBE_PIPE, reads, writes};
}

u32 holder_for(const probe_end& own, const std::vector<probe_end>& all) {
    return other_end_among(all, own, waiter).holder.pid;
}

TEST(Ends, LoopbackOfAnotherContainerIsNoPeer) {
    for (const char* ip : {"::ffff:127.0.0.1", "::1"}) {
        const probe_address client = address(ip, 40000), server = address(ip, 80);
        const probe_end own = tcp(waiter, own_namespace, client, server);
        EXPECT_EQ(holder_for(own, {tcp(peer, own_namespace, server),
                                   tcp(outsider, other_namespace, server),
                                   tcp(outsider, other_namespace, server, client)}),
                  peer);
    }
}

TEST(Ends, ConnectionToAContainerHasItsPeer) {
    const probe_address client = address("fd00::1", 40000), server = address("fd00::2", 80);
    const probe_end own = tcp(waiter, own_namespace, client, server);
    EXPECT_EQ(holder_for(own, {own, tcp(peer, other_namespace, server, client)}), peer);
}

TEST(Ends, ListenerAnswersOnlyForThisHost) {
    const probe_end listener = tcp(peer, own_namespace, address("::", 80));
    const auto holder_of = [&](const char* from, const char* to) {
        return holder_for(tcp(waiter, own_namespace, address(from, 40000), address(to, 80)),
                          {listener});
    };
    EXPECT_EQ(holder_of("::ffff:127.0.0.1", "::ffff:127.0.1.1"), peer);
    EXPECT_EQ(holder_of("::ffff:192.0.2.1", "::ffff:192.0.2.1"), peer);
    EXPECT_EQ(holder_of("::ffff:192.0.2.1", "::ffff:192.0.2.7"), 0);
}

TEST(Ends, WorkerThatAcceptedGoesBeforeTheListener) {
    const probe_address client = address("::1", 40000), server = address("::1", 80);
    EXPECT_EQ(holder_for(
                  tcp(waiter, own_namespace, client, server),
                  {tcp(peer, own_namespace, server, client), tcp(outsider, own_namespace, server)}),
              peer);
}

TEST(Ends, PipeIsOwedByItsWriterAndNotByItsKeeper) {
    const probe_end own = pipe_end(waiter, true, false);
    EXPECT_EQ(holder_for(own, {own, pipe_end(peer, false, true), pipe_end(outsider, true, true),
                               pipe_end(outsider, true, false)}),
              peer);
    EXPECT_EQ(holder_for(own, {pipe_end(waiter, true, true)}), 0);
}

}  // namespace
}  // namespace kvmpt
