// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "model/blocker.h"
#include "sources/kernel/waits/disk_gauges.h"

namespace kvmpt {

// What keeps a wait for `clues.disk` from ending, in that disk or below it. It is of no kind while
// nothing there is busy, or while the disks have not been watched for long enough.
Blocker judge_disk(const probe_clues& clues, DiskGauges& disks, std::span<const probe_load> loads);

}  // namespace kvmpt
