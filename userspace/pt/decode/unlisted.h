// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "model/call.h"
#include "model/exit.h"

namespace kvmpt {

// An exit of hundreds of waits lists only the first and the last ones, and `tree` is of those.
// This adds the sum of the other waits where those were spent, and scales the calls between them
// up to the exit's time on the CPU.
void add_unlisted(const HostTime& exit, const AbsenceNamer& name_absence, Call& tree);

}  // namespace kvmpt
