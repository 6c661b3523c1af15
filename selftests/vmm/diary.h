// SPDX-License-Identifier: GPL-2.0
// The VMM's side of guest_clocked().
#ifndef KVMPT_DIARY_H
#define KVMPT_DIARY_H

#include "machine.h"

// Plans a seeded mix of long and short plants, or else only long ones of the kind `only`.
void diary_plan(const struct vcpu* vcpu, unsigned seed, int only);
// Prints "gap BEGIN END" for each, in nanoseconds of perf's clock.
void diary_print_gaps(const struct vcpu* vcpu);

#endif
