// SPDX-License-Identifier: GPL-2.0
// The small VM of kvmpt doctor --trace, with a stall whose calls are known.
#pragma once

#include "base/types.h"

namespace kvmpt::trial {

constexpr u64 port_writes = 500, planted_steps = 40;
// The first calls the second, planted_steps times.
constexpr const char *planted_stall = "kvmpt_planted_stall", *planted_step = "kvmpt_planted_step";

// Returns how long the stall took, by the VMM's own clock.
u64 run_vm();

}  // namespace kvmpt::trial
