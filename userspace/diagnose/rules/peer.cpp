// SPDX-License-Identifier: GPL-2.0
#include "diagnose/rules/rules.h"

namespace kvmpt::rules {
namespace {

// A server can have many threads, of which the first only waits for clients. So its sleep says no
// more than that it has not answered, unless it is the only one, and waits for a third party.
bool says_nothing(const Trail& trail, const Blocker& conversation) {
    const Hop& hop = trail.hop();
    if (hop.kind != Hop::Kind::asleep) return hop.kind == Hop::Kind::unknown;
    if (hop.sleep == Hop::Sleep::io || hop.sleep == Hop::Sleep::lock) return false;
    if (hop.blocker.kind != Blocker::Kind::none && !hop.blocker.is_conversation()) return false;
    const bool waits_for_waiter = hop.blocker.actor.pid == trail.pid_of(*trail.waiter());
    return !hop.blocker.is_conversation() || conversation.holder_has_siblings || waits_for_waiter;
}

}  // namespace

// A wait for another process, or another host, that has not answered.
void peer(Trail& trail) {
    const Hop& hop = trail.hop();
    if (const Hop* waiter = trail.waiter(); waiter && waiter->kind != Hop::Kind::request) {
        const Blocker& conversation = waiter->blocker;
        const bool has_answered = waiter->end == Hop::End::task;
        if (conversation.is_conversation() && !has_answered && says_nothing(trail, conversation))
            return trail.blame({.kind = Cause::Kind::silent_peer, .thread = hop.tid});
    }
    if (!hop.blocker.is_conversation() || !hop.behind.empty()) return;
    const bool is_remote = hop.blocker.kind == Blocker::Kind::tcp && !hop.blocker.actor.pid;
    if (is_remote)
        trail.blame(
            {.kind = Cause::Kind::remote_peer, .name = hop.blocker.name, .blocker = hop.blocker});
    else if (hop.kind != Hop::Kind::request)
        trail.blame({.kind = Cause::Kind::unknown_peer, .thread = hop.tid, .blocker = hop.blocker});
}

}  // namespace kvmpt::rules
