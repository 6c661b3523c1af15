// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <functional>

#include "sources/perf_ring.h"
#include "sources/module/channel.h"
#include "store/notes.h"

namespace kvmpt {

// One CPU's PT events, and the buffer that they share.
class PtBuffer {
public:
    static constexpr u64 record_ring_size = 512 * kib;

    struct Setup {
        perf_event_attr attr{};
        u64 size = 0;
        bool overwrite = false;
        Channel& channel;
        Losses& losses;
        // A jump in the offset marks a gap.
        std::function<void(u32 cpu, u64 offset, Bytes first, Bytes rest)> on_trace;
        std::function<void(const perfdata::Record&, const perfdata::Origin&)> on_record;
        // May be empty. It can change trace before anything reads it.
        std::function<void(u32 cpu, std::span<u8> trace, bool after_gap)> correct;
    };

    // With no threads, traces every task. Is false if the CPU or the threads are gone.
    PtBuffer(const Setup& setup, u32 cpu, const std::vector<u32>* threads, u64 first_offset);

    explicit operator bool() const { return !events_.empty(); }
    [[nodiscard]] int fd() const { return events_[0].get(); }
    [[nodiscard]] u64 offset() const { return offset_; }

    // Traces one more thread, unless it has ended or inherited the event.
    void follow(u32 tid);
    void enable();
    void disable();
    // Passes on new trace: all of it, or only a worthwhile amount. Restarts a full buffer.
    void drain(bool all);
    // In overwrite mode: passes on the trace since `tsc`, or what is left of it. Returns its start.
    std::optional<u64> snapshot(u64 tsc);
    // The next snapshot goes to another file, and should repeat what it needs.
    void forget_snapshots() { window_tsc_ = forever; }

private:
    [[nodiscard]] u64 head() const;
    u64 flush();
    void drain_records();
    [[nodiscard]] u64 last_psb_before(u64 cut) const;
    bool was_disabled();
    void pass_on(Bytes first, Bytes rest);
    void release_up_to(u64 position);
    std::vector<u8> copy_window(u64 tsc);

    const Setup& setup_;
    u32 cpu_;
    bool is_per_task_;
    std::vector<Fd> events_;
    std::optional<PerfRing> records_;
    Mapping trace_;
    bool is_enabled_ = false, after_gap_ = true, has_begun_ = false, may_be_disabled_ = false;
    u64 offset_;
    u64 tail_ = 0;                                  // how far the ring has been read
    u64 cut_ = forever;                             // where in the ring the trace broke off
    u64 window_tsc_ = forever, last_sync_tsc_ = 0;  // of the last snapshot
};

}  // namespace kvmpt
