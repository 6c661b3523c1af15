// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "model/call.h"
#include "model/cause.h"
#include "model/exit.h"

namespace kvmpt {

// The split of time picks the cause. `calls`, if there are any, only say more about that part.
Cause diagnose(const Stall& stall, const Call* calls = nullptr);

}  // namespace kvmpt
