// SPDX-License-Identifier: GPL-2.0
// Looks for guest trace and guest addresses in any perf.data. It trusts none of its flags.
#pragma once

#include "perfdata/reader.h"

namespace kvmpt {

struct Audit {
    struct Evidence {
        u64 count = 0;
        std::string first;  // where
    };
    using Findings = std::map<std::string, Evidence>;

    Findings guest_trace, guest_state;
    Findings doubts;  // why the trace may hold guest code that does not show
    u64 records = 0, samples = 0, trace_bytes = 0;
    bool marked_guest_state = false, marked_trace_guest = false;

    // Of another file.
    void add(const Audit& other);
    [[nodiscard]] std::string verdict() const {
        if (!guest_trace.empty() || !guest_state.empty()) return "found";
        return doubts.empty() ? "clean" : "cannot tell";
    }
};

Audit audit(perfdata::Reader& reader);

}  // namespace kvmpt
