// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <functional>

#include "model/blocker.h"
#include "sources/kernel/waits/disk_gauges.h"

namespace kvmpt {

// What the waiter's stack shows.
struct DiskWaiter {
    bool waits_for_pages = false;  // that are being written back
    bool waits_for_room = false;   // in the disk's queue
    bool is_kernels = false;       // so all that it writes is for others
};

using DiskReader = std::function<const DiskState&(u32 disk)>;

// What keeps a wait for `clues.disk` from ending, in that disk or below it. It is of no kind while
// nothing there is busy, or while the disks have not been watched for long enough.
Blocker judge_disk(const probe_clues& clues, DiskWaiter waiter, const DiskReader& state_of,
                   std::span<const probe_load> loads);

}  // namespace kvmpt
