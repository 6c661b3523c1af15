// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <functional>

#include "model/io_sample.h"
#include "model/stall.h"
#include "sources/event_source.h"

namespace kvmpt {

// Calls `visit` with each stall that is under way, and has lasted longer than `latency`. Slow I/O
// has a threshold of its own.
using OpenStalls = std::function<void(u64 latency, const std::function<void(const Stall&)>& visit)>;

// Something that the recorder feeds: a file, the flight recorder, metrics or a live view.
// As a listener, it gets all that the source has, as it comes.
class Sink : public EventListener {
public:
    // Putting events in order and pairing them takes time, so it is done only for those who ask.
    [[nodiscard]] virtual bool wants_exits() const { return false; }
    // It catches the stalls that are longer.
    [[nodiscard]] virtual u64 slower_than() const { return forever; }
    virtual void on_ordered_events(std::span<const Event>) {}
    virtual void on_exit(const Exit&) {}
    virtual void on_stall(const Stall&) {}
    // Along with on_counts(), where the guests' I/O is watched.
    virtual void on_disk_counts(const DiskRows&) {}
    virtual void on_failed_request(u32 /*pid*/, const FailedRequest&) {}
    virtual void on_unseen_io(const UnseenIo&) {}

    // Whether the next tick needs on_counts() to be up to date.
    [[nodiscard]] virtual bool wants_counts(u64 /*now*/) const { return false; }

    // Before the source starts.
    virtual void prepare() {}
    virtual void start(u64 /*now*/) {}
    // All up to `now` has been passed to this sink.
    virtual void tick(u64 /*now*/, const OpenStalls&) {}
    // The last events have been read. A little of the sideband may follow.
    virtual void stop() {}
    virtual void finish(u64 /*now*/) {}
    // Ends the recording.
    [[nodiscard]] virtual bool is_done() const { return false; }
};

}  // namespace kvmpt
