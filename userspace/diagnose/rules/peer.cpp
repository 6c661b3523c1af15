// SPDX-License-Identifier: GPL-2.0
#include "diagnose/rules/rules.h"

namespace kvmpt::rules {
namespace {

// A server can have many threads, of which the first only waits for clients. So its sleep says no
// more than that it has not answered, unless it waits for a device, for a thread of its own that is
// at work, or as the only thread for a third party.
bool says_nothing(const Trail& trail, const Hop& hop) {
    if (hop.kind != Hop::Kind::asleep) return hop.kind == Hop::Kind::unknown;
    if (hop.sleep == Hop::Sleep::io || hop.sleep == Hop::Sleep::lock || hop.end == Hop::End::disk)
        return false;
    if (hop.blocker.is_conversation()) {
        const Blocker& asked = trail.waiter()->blocker;
        const bool is_only_thread = asked.is_conversation() && !asked.holder_has_siblings;
        const u32 asker =
            trail.waiter()->tid ? trail.pid_of(*trail.waiter()) : trail.diagnosis.stall.pid;
        return !is_only_thread || hop.blocker.actor.pid == asker;
    }
    if (hop.blocker.kind != Blocker::Kind::none) return false;
    const auto waker = std::ranges::max_element(hop.behind, {}, &Hop::time);
    return waker == hop.behind.end() || trail.pid_of(*waker) != trail.pid_of(hop) ||
           says_nothing(trail, *waker);
}

}  // namespace

// The process that owes a thread, or a request, its answer.
void silent_peer(Trail& trail) {
    const Hop* waiter = trail.waiter();
    if (!waiter) return;
    const bool is_server = waiter->on == IoWait::On::server;
    const bool owes_answer = waiter->blocker.is_conversation() && waiter->end != Hop::End::task;
    if (!(is_server || owes_answer) || !says_nothing(trail, trail.hop())) return;
    if (is_server)
        trail.blame({.kind = Cause::Kind::server, .name = waiter->name, .spares_others = true});
    else
        trail.blame({.kind = Cause::Kind::silent_peer, .thread = trail.hop().tid});
}

// A wait for another host, or for a process that was not found.
void unseen_peer(Trail& trail) {
    const Hop& hop = trail.hop();
    if (!hop.blocker.is_conversation() || !hop.behind.empty()) return;
    const bool is_remote = hop.blocker.kind == Blocker::Kind::tcp && !hop.blocker.actor.pid;
    if (is_remote)
        trail.blame(
            {.kind = Cause::Kind::remote_peer, .name = hop.blocker.name, .blocker = hop.blocker});
    else if (hop.kind != Hop::Kind::request)
        trail.blame({.kind = Cause::Kind::unknown_peer, .thread = hop.tid, .blocker = hop.blocker});
}

}  // namespace kvmpt::rules
