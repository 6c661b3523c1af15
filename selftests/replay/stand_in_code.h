// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "capture_file.h"
#include "symbols/unwinder.h"

namespace kvmpt::replay {

// Stands in for the captured host's kernel, programs and libraries. Each file has only its
// symbols, and stacks are made up with frame pointers, so the real unwinder reads them.
class StandInCode {
public:
    StandInCode(const Capture& capture, const fs::path& directory);

    [[nodiscard]] Unwinder::Mappings mappings_of(u32 pid) const;
    [[nodiscard]] RawStack raw_stack(const TakenStack& taken) const;
    // Empty for an address that is on no stack.
    [[nodiscard]] std::string kernel_function(u64 address) const;

private:
    [[nodiscard]] u64 address_of(u32 symbol) const;

    const Capture& capture_;
    std::map<std::string, perfdata::CodeMapping> files_;  // by object
};

}  // namespace kvmpt::replay
