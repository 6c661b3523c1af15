// SPDX-License-Identifier: GPL-2.0
#include "diagnose/rules/rules.h"

namespace kvmpt::rules {
namespace {

bool is_sleep_for_io(const Hop& hop) {
    return hop.kind == Hop::Kind::asleep && hop.sleep == Hop::Sleep::io;
}

// A thread that sleeps for a request's I/O waits for that request's disk, whatever wakes it. Only a
// waker that was at work, or waited for another disk, says more.
void blame_disk_of_thread(Trail& trail, const std::string& disk) {
    const Hop& hop = trail.hop();
    const Cause cause{.kind = Cause::Kind::disk, .name = disk};
    const bool is_at_rest = hop.kind == Hop::Kind::asleep || hop.kind == Hop::Kind::unknown;
    if (is_sleep_for_io(hop)) {
        if (hop.behind.empty() && hop.end != Hop::End::disk) trail.blame(cause);
    } else if (is_at_rest && is_sleep_for_io(*trail.waiter())) {
        trail.blame(cause, hop.time, Trail::Way::ends_at_waiter);
    }
}

// A server can have many threads, of which the first only waits for clients. So its sleep says no
// more than that the server was slow, unless a device or another of its threads ended it.
bool knows_nothing_of_server(const Trail& trail) {
    const Hop& hop = trail.hop();
    if (hop.kind != Hop::Kind::asleep) return hop.kind == Hop::Kind::unknown;
    if (hop.sleep == Hop::Sleep::io || hop.end == Hop::End::disk || hop.end == Hop::End::network)
        return false;
    const Chain& chain = *trail.evidence.chain;
    return hop.behind.empty() || chain.task(hop.behind.front().tid).pid != chain.task(hop.tid).pid;
}

void blame_behind(Trail& trail, const Hop& request) {
    const bool is_next = trail.waiter() == &request;
    if (request.on == IoWait::On::server) {
        if (is_next && knows_nothing_of_server(trail))
            trail.blame({.kind = Cause::Kind::server, .name = request.name, .spares_others = true});
        return;
    }
    if (is_next && trail.shows(Trait::waits_for_thaw) &&
        trail.diagnosis.stall.io()->operation == "write")
        return trail.blame({.kind = Cause::Kind::frozen_files, .spares_others = true});
    if (!request.name.empty()) blame_disk_of_thread(trail, request.name);
}

}  // namespace

// A guest's request waited where no thread did, or where a thread's waker is not to blame.
void slow_io(Trail& trail) {
    using Kind = Cause::Kind;
    const Hop& hop = trail.hop();
    const Hop& request = trail.first_hop();
    if (request.kind != Hop::Kind::request || !trail.diagnosis.stall.io()) return;
    if (&hop != &request) return blame_behind(trail, request);
    if (!hop.behind.empty()) return;
    switch (hop.on) {
        case IoWait::On::vmm: return trail.blame({Kind::held_in_vmm});
        case IoWait::On::disk: return trail.blame({.kind = Kind::disk, .name = hop.name});
        case IoWait::On::io_limit: return trail.blame({.kind = Kind::io_limit, .name = hop.name});
        case IoWait::On::frozen_files: return trail.blame({Kind::frozen_files});
        case IoWait::On::throttle: return trail.blame({Kind::io_throttle});
        case IoWait::On::server: return trail.blame({.kind = Kind::server, .name = hop.name});
        default: return;
    }
}

}  // namespace kvmpt::rules
