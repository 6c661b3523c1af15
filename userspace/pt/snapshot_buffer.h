// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "pt/packets.h"
#include "pt/pt_events.h"

namespace kvmpt {

// A CPU's buffer that overwrites itself, and from which windows of trace are saved.
class SnapshotBuffer : public PtEvents {
public:
    using PtEvents::PtEvents;

    // Stock perf needs the record that says which task ran first.
    void pass_on_first_record();
    // Passes on the trace between two TSC values, or what is left of it, and returns the TSC of
    // its start. From 0, that is all that no earlier snapshot had.
    std::optional<u64> snapshot(u64 tsc, u64 until = forever);
    // The next snapshot goes to another file, and should repeat what it needs.
    void forget_snapshots() { window_tsc_ = forever; }

private:
    // Offsets count from the oldest byte of the ring as it was when its head was at `end`.
    [[nodiscard]] std::vector<u8> copy(u64 end, u64 from, u64 to) const;
    [[nodiscard]] std::optional<SyncPoint> sync_after(u64 end, u64 offset, u64 flushed) const;
    [[nodiscard]] u64 offset_before(u64 end, u64 tsc, u64 flushed) const;
    [[nodiscard]] u64 offset_after(u64 end, u64 tsc, u64 flushed) const;
    std::vector<u8> copy_window(u64 tsc, u64 until);

    // The saved trace is whole from the first to the second, which is its last PSB.
    u64 window_tsc_ = forever, last_sync_tsc_ = 0;
    u64 saved_until_ = 0;  // the latest TSC that was asked for
};

}  // namespace kvmpt
