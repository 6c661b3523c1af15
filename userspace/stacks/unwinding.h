// SPDX-License-Identifier: GPL-2.0
// Turns a chain's raw stacks into lists of code addresses.
#pragma once

#include "stacks/follow.h"
#include "symbols/unwinder.h"

namespace kvmpt {

// All that is needed, so that another thread can do the work.
struct UnwindingJob {
    RawChain raw;  // its chain has a stack for each raw one, with all but the user's frames
    std::map<u32, Unwinder::Mappings> mappings;  // by pid
};

struct UnwoundChain {
    Chain chain;
    std::vector<perfdata::CodeMapping> files;  // for the chain's own list
};

// Innermost first. A sample's own interrupt is left out.
std::vector<std::string> kernel_frames_of(const probe_capture& capture,
                                          const std::function<std::string(u64)>& name_of);
// Opens other processes' files, and so can wait.
UnwoundChain unwind(UnwindingJob job);

}  // namespace kvmpt
