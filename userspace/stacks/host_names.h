// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "sources/kernel/probes.h"
#include "stacks/follow.h"

namespace kvmpt {

// From sysfs and the kernel. Each is looked up once, so use the result for one chain only.
HostNames live_host_names(Probes& probes);

}  // namespace kvmpt
