// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "report/summary.h"

namespace kvmpt {

// A page that needs nothing but itself.
std::string html_of(const Summary& summary);

}  // namespace kvmpt
