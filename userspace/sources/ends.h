// SPDX-License-Identifier: GPL-2.0
// Pairs the ends of pipes, sockets, FUSE mounts and userfaultfds.
#pragma once

#include <span>

#include "base/bpf/end_records.h"
#include "base/types.h"

namespace kvmpt {

// The one that must answer `own`, which process `pid` waits on. It is of no kind if there is none.
probe_end other_end_among(std::span<const probe_end> all, const probe_end& own, u32 pid);

}  // namespace kvmpt
