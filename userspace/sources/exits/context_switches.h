// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "base/interval.h"
#include "model/event.h"
#include "perfdata/format.h"
#include "sources/exits/area.h"

namespace kvmpt {

// Of the switches that the probes keep for a reader that counts: the latest `most` within `when`,
// and the one before them.
std::vector<ContextSwitch> context_switches(const Area& area, const perfdata::Clock& clock, u32 cpu,
                                            Interval when, u64 most);

}  // namespace kvmpt
