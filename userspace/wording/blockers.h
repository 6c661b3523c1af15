// SPDX-License-Identifier: GPL-2.0
// The words for what a wait was seen to be held by.
#pragma once

#include "diagnose/diagnose.h"

namespace kvmpt {

// Like "backup (pid 12)" or "VM db2".
std::string actor_text(const Diagnosis& diagnosis, const Actor& actor);
// To follow "waiting", or "throttled", like "on Unix socket /run/tpm". Empty for a kernel lock.
std::string blocker_text(const Diagnosis& diagnosis, const Blocker& blocker);
// What to change, where the blocker says more than the cause's kind does; or else empty.
std::string blocker_advice(const Diagnosis& diagnosis, const Blocker& blocker);

}  // namespace kvmpt
