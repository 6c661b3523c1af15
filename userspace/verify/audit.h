// SPDX-License-Identifier: GPL-2.0
// Looks for a guest's trace, addresses and memory in any perf.data. It trusts none of its flags.
#pragma once

#include "store/location.h"

namespace kvmpt {

struct Audit {
    struct Evidence {
        u64 count = 0;
        std::string first;  // where
    };
    using Findings = std::map<std::string, Evidence>;

    Findings guest_trace, guest_state, guest_memory;
    Findings doubts;  // why it may hold something of a guest that does not show
    u64 records = 0, samples = 0, trace_bytes = 0, images = 0;
    bool marked_guest_state = false, marked_trace_guest = false;

    // Of another file.
    void add(const Audit& other);
    [[nodiscard]] std::string verdict() const {
        if (!guest_trace.empty() || !guest_state.empty() || !guest_memory.empty()) return "found";
        return doubts.empty() ? "clean" : "cannot tell";
    }
};

Audit audit(const Location& recording);

}  // namespace kvmpt
