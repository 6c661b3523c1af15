// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "base/workload.h"
#include "host/host.h"
#include "recorder/archive/guest_symbols.h"
#include "recorder/options.h"

namespace kvmpt {

// One run of kvmpt record on this host, which is traced if `host` has PT. `workload` may be null.
// Returns the exit status.
int record_host(const RecordOptions& options, const Host& host, GuestSymbols guests,
                Workload* workload);

}  // namespace kvmpt
