// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <span>

#include "model/blocker.h"
#include "sources/kernel/bpf/clues.h"

namespace kvmpt {

// Who has lately made two thirds of the load on `of`, and at least `least` of it: one process, or
// all of one name. What `waiter` has made counts only if it is that much by itself.
Actor heaviest_load(std::span<const probe_load> loads, u64 of, u32 shift, u32 waiter, u64 least);

}  // namespace kvmpt
