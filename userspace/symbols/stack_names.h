// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "model/chain.h"
#include "model/function.h"
#include "symbols/image.h"

namespace kvmpt {

// Names the frames of chains from a recording's images.
class StackNames {
public:
    StackNames(fs::path recording, std::vector<fs::path> debug_paths, bool with_source = false)
        : images_(std::move(recording), std::move(debug_paths)), with_source_(with_source) {}

    // For each of the chain's stacks.
    std::vector<CallPath> paths_of(const Chain& chain);

private:
    Function function_at(const CodeFile& file, u64 offset);

    Images images_;
    bool with_source_;
};

}  // namespace kvmpt
