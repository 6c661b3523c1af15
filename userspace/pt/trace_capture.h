// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <functional>

#include "sources/event_source.h"
#include "store/recording_writer.h"

namespace kvmpt {

// The host's trace on its way into a recording. This class itself is that of a host without PT.
// As a listener, it learns where guests run and which CPUs come online.
class TraceCapture : public EventListener {
public:
    // The file that is being written, which rotation replaces.
    using Destination = std::function<RecordingWriter&()>;

    virtual void start(const Destination&) {}
    // Saves what has come. At a checkpoint, that is all that can be had without doing harm.
    virtual void drain(u64 /*now*/, bool /*is_checkpoint*/) {}
    // Saves a CPU's trace between two times, and returns the time at which what it saved begins.
    virtual std::optional<u64> snapshot(u32 /*cpu*/, u64 /*since*/, u64 /*until*/) { return {}; }
    virtual void snapshot_all() {}
    virtual void on_new_file() {}
    virtual void stop() {}

    [[nodiscard]] virtual bool is_tracing() const { return false; }
    [[nodiscard]] virtual u64 bytes() const { return 0; }
    [[nodiscard]] virtual bool hit_size_limit() const { return false; }
};

}  // namespace kvmpt
