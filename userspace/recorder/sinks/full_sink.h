// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "recorder/sinks/archive_sink.h"

namespace kvmpt {

// Writes every event. The trace is either all there, or saved in snapshots.
class FullSink : public ArchiveSink {
public:
    FullSink(Archive& archive, TraceCapture& trace, u64 max_size, bool takes_snapshots)
        : ArchiveSink(archive, trace, max_size), takes_snapshots_(takes_snapshots) {}

    void on_events(std::span<const Event> events) override {
        archive_.writer().add(events);
        trace_.on_events(events);
    }
    void take_repeats(Repeats& repeats) override { archive_.writer().add(repeats); }
    void on_guest_state(const GuestState& state) override {
        archive_.on_guest_state(state);
        archive_.writer().add(state);
    }

    void take_snapshot() {
        if (!takes_snapshots_ || !trace_.is_tracing()) return;
        trace_.snapshot_all();
        ++snapshots_;
    }
    [[nodiscard]] u64 snapshots() const override { return snapshots_; }

private:
    bool prepare_checkpoint(u64 now, bool /*has_grown*/) override {
        archive_.end_round(now);
        return true;
    }
    void end_file(u64 /*now*/, bool is_last) override {
        if (is_last) take_snapshot();
    }

    bool takes_snapshots_;
    u64 snapshots_ = 0;
};

}  // namespace kvmpt
