// SPDX-License-Identifier: GPL-2.0
#include "diagnose/rules/rules.h"

namespace kvmpt::rules {
namespace {

// A server can have many threads, of which the first only waits for clients. So its sleep says no
// more than that the server was slow, unless a device or another of its threads ended it.
bool knows_nothing_of_server(const Trail& trail) {
    const Hop& hop = trail.hop();
    if (hop.kind != Hop::Kind::asleep) return hop.kind == Hop::Kind::unknown;
    if (hop.sleep == Hop::Sleep::io || hop.sleep == Hop::Sleep::lock || hop.end == Hop::End::disk ||
        hop.end == Hop::End::network)
        return false;
    if (hop.blocker.kind != Blocker::Kind::none) return hop.blocker.is_conversation();
    return hop.behind.empty() || trail.pid_of(hop.behind.front()) != trail.pid_of(hop);
}

}  // namespace

// The process that owes a request its answer.
void slow_io_server(Trail& trail) {
    const Hop& request = trail.first_hop();
    if (request.kind != Hop::Kind::request || trail.waiter() != &request) return;
    if (!knows_nothing_of_server(trail)) return;
    if (request.on == IoWait::On::server)
        trail.blame({.kind = Cause::Kind::server, .name = request.name, .spares_others = true});
    else if (request.blocker.is_conversation())
        trail.blame({.kind = Cause::Kind::silent_peer, .thread = trail.hop().tid});
}

// A guest's request waited where no thread did.
void slow_io(Trail& trail) {
    using Kind = Cause::Kind;
    const Hop& hop = trail.hop();
    if (hop.kind != Hop::Kind::request || !hop.behind.empty()) return;
    const auto blame_on = [&](const Blocker& blocker) {
        trail.blame(cause_of(blocker, trail.diagnosis).value_or(Cause()));
    };
    switch (hop.on) {
        case IoWait::On::vmm: return trail.blame({Kind::held_in_vmm});
        case IoWait::On::disk: return trail.blame(cause_of_disk(hop.name));
        case IoWait::On::io_limit: return blame_on({Blocker::Kind::io_limit, hop.name});
        case IoWait::On::frozen_files: return blame_on({Blocker::Kind::frozen_files});
        case IoWait::On::throttle: return trail.blame({Kind::io_throttle});
        case IoWait::On::server: return trail.blame({.kind = Kind::server, .name = hop.name});
        default: return;
    }
}

}  // namespace kvmpt::rules
