// SPDX-License-Identifier: GPL-2.0
#include "diagnose/rules/rules.h"

namespace kvmpt::rules {

// A cgroup's limit is the cause whether the thread reclaims or sleeps for it.
void memory_limit(Trail& trail) {
    for (const Hop::Sample& sample : trail.hop().samples) {
        if (!trail.evidence.shows(sample.stack, Trait::obeys_memory_limit)) continue;
        const Limit& limit = trail.evidence.chain->stacks[sample.stack].memory;
        trail.blame({.kind = Cause::Kind::memory_limit, .limit = limit}, sample.time);
    }
}

}  // namespace kvmpt::rules
