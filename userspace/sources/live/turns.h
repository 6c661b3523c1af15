// SPDX-License-Identifier: GPL-2.0
// The latest context switches of each CPU, which the probes keep for a reader that counts.
#pragma once

#include "model/event.h"
#include "model/wait.h"
#include "perfdata/format.h"
#include "sources/live/area.h"

namespace kvmpt {

// As perf's records would give them: a switch out and a switch in for each.
std::vector<Event> switches_since(const Area& area, const perfdata::Clock& clock, u32 cpu,
                                  u64 since);
Party longest_between(const Area& area, const perfdata::Clock& clock, u32 cpu, u64 begin, u64 end);

}  // namespace kvmpt
