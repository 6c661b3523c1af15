// SPDX-License-Identifier: GPL-2.0
#include "diagnose/rules/rules.h"

namespace kvmpt::rules {
namespace {

// A device is the same cause whoever waits for it.
Cause cause_of_sleep(const Trail& trail) {
    using Kind = Cause::Kind;
    const Hop& hop = trail.hop();
    if (hop.kind == Hop::Kind::page) return {Kind::pending_page, hop.tid};
    switch (hop.end) {
        case Hop::End::timer:
            if (hop.sleep == Hop::Sleep::io) return {Kind::pending_io, hop.tid};
            return {trail.shows(Trait::waits_for_input) ? Kind::timeout : Kind::timer, hop.tid};
        case Hop::End::disk: return cause_of_disk(hop.name);
        case Hop::End::prompt_disk: return {.kind = Kind::io_above_disk, .name = hop.name};
        case Hop::End::irq: return {.kind = Kind::irq, .name = hop.name};
        case Hop::End::network: return {.kind = Kind::network, .is_host_wide = true};
        case Hop::End::deadlock: return {Kind::deadlock};
        case Hop::End::signal: return {Kind::signal, hop.tid};
        case Hop::End::not_yet: break;
        default: return {Kind::unnamed_interrupt, hop.tid};
    }
    if (hop.sleep == Hop::Sleep::lock) return {Kind::pending_lock, hop.tid};
    return {hop.sleep == Hop::Sleep::io ? Kind::pending_io : Kind::asleep, hop.tid};
}

}  // namespace

// A sleep that no other thread ended.
void sleep(Trail& trail) {
    const Hop& hop = trail.hop();
    const bool is_sleep = hop.kind == Hop::Kind::asleep || hop.kind == Hop::Kind::page;
    if (is_sleep && hop.behind.empty()) trail.blame(cause_of_sleep(trail));
}

}  // namespace kvmpt::rules
