// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "pt/decode/tree_builder.h"
#include "model/exit.h"
#include "sources/file_source.h"

namespace kvmpt {

// Where most of an exit's time went.
struct Cause {
    std::string key;       // kvm, vmm, page_fault, interrupt, waiting, lock, blocked, gap or spread
    std::string function;  // may be empty
    std::string text;
    u64 time = 0;
};

Cause cause_in(const Call& tree);
// From the records alone, for a recording without trace.
Cause cause_of(const Exit& exit, const Facts& facts);

}  // namespace kvmpt
