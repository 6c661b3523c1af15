// SPDX-License-Identifier: GPL-2.0
#pragma once
// Follows a stalled thread's waits from one thread to the next.

#include "model/stall.h"
#include "timeline/timeline.h"

namespace kvmpt {

// A signal this long before a stall may be why its vCPU left the guest.
constexpr u64 longest_lead = 1 * second;
inline u64 with_lead(u64 time) { return time - std::min(time, longest_lead); }

// The threads and other resources that a stall leads to, each from its first moment to its last.
using Reach = std::map<Resource, Interval>;

// A wait on a resource leads to its holders, and to the waker only where none is known.
Chain follow(const Stall& stall, const Scope& scope, const Timeline& timeline, Reach& reach);

}  // namespace kvmpt
