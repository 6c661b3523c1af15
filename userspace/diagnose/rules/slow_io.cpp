// SPDX-License-Identifier: GPL-2.0
#include "diagnose/rules/rules.h"

namespace kvmpt::rules {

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
