// SPDX-License-Identifier: GPL-2.0
// The words for the threads, limits and hops of a chain.
#pragma once

#include "diagnose/diagnose.h"

namespace kvmpt {

// Like "vCPU 0", "the VMM's main thread (tid 12)" or "hog (tid 13)".
std::string thread_name(const Diagnosis& diagnosis, u32 tid);
// Like "real-time priority 1"; empty for an ordinary one.
std::string priority_text(const Diagnosis& diagnosis, u32 tid);
// Like "cgroup /web1 (cpu.max 1000 100000)".
std::string limit_text(const Limit& limit);
// Like "SIGSTOP from bash (tid 14)".
std::string signal_text(const Diagnosis& diagnosis, const Hop& stop);
std::string lock_name(Purpose purpose);
// Where the thread was; empty if that is not known.
std::string function_of(const Diagnosis& diagnosis, const Hop& hop);
// Like "hog (tid 13) ran in main".
std::string hop_text(const Diagnosis& diagnosis, const Hop& hop);

}  // namespace kvmpt
