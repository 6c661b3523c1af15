// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "model/stall.h"

namespace kvmpt {

// Like "port 0x3fd (the serial port COM1)"; empty if the storm's target is not known.
std::string target_text(const Storm& storm);

}  // namespace kvmpt
