// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "model/call.h"
#include "model/cause.h"

namespace kvmpt {

// Says what the calls show about the time in the cause's phase. All other time is left out.
Cause refine(Cause cause, const Call& calls);

}  // namespace kvmpt
