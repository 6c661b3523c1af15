// SPDX-License-Identifier: GPL-2.0
// The real-time priorities that keep the recorder from being starved.
#pragma once

namespace kvmpt {

constexpr int priority_above_vcpus = 98;
// It must preempt a thread of the other priority.
constexpr int watchdogs_priority = priority_above_vcpus + 1;

}  // namespace kvmpt
