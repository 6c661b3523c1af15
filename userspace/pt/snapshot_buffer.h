// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "pt/pt_events.h"

namespace kvmpt {

// A CPU's buffer that overwrites itself, and from which windows of trace are saved.
class SnapshotBuffer : public PtEvents {
public:
    using PtEvents::PtEvents;

    // Stock perf needs the record that says which task ran first.
    void pass_on_first_record();
    // Passes on the trace since `tsc`, or what is left of it, and returns the TSC of its start.
    // With 0, that is all that no earlier snapshot had.
    std::optional<u64> snapshot(u64 tsc);
    // The next snapshot goes to another file, and should repeat what it needs.
    void forget_snapshots() { window_tsc_ = forever; }

private:
    std::vector<u8> copy_window(u64 tsc);

    // The saved trace is whole from the first to the second, which is its last PSB.
    u64 window_tsc_ = forever, last_sync_tsc_ = 0;
};

}  // namespace kvmpt
