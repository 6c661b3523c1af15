// SPDX-License-Identifier: GPL-2.0
#include "diagnose/rules/rules.h"

namespace kvmpt::rules {

// The scheduler's state of the thread is itself the cause.
void thread_state(Trail& trail) {
    using Kind = Cause::Kind;
    const Hop& hop = trail.hop();
    switch (hop.kind) {
        case Hop::Kind::running: return trail.blame({Kind::running, hop.tid});
        case Hop::Kind::waking: return trail.blame({Kind::wake_ups});
        case Hop::Kind::interrupted: return trail.blame({.kind = Kind::handler, .name = hop.name});
        case Hop::Kind::stopped: return trail.blame({Kind::stop_signal, hop.other});
        case Hop::Kind::traced: return trail.blame({Kind::debugger, hop.other});
        case Hop::Kind::throttled:
            return trail.blame({.kind = Kind::cpu_quota, .limit = hop.limit});
        case Hop::Kind::frozen: return trail.blame({.kind = Kind::freeze, .limit = hop.limit});
        default: return;
    }
}

}  // namespace kvmpt::rules
