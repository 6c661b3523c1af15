// SPDX-License-Identifier: GPL-2.0
// Copies the latest trace out of a ring that the CPU may still be writing.
#include "pt/snapshot_buffer.h"

#include <x86intrin.h>

namespace kvmpt {
namespace {

// A stretch of trace this long has a PSB.
constexpr u64 psb_reach = 36 * kib;

}  // namespace

void SnapshotBuffer::pass_on_first_record() {
    if (!has_begun_) drain_records();
}

std::vector<u8> SnapshotBuffer::copy(u64 end, u64 from, u64 to) const {
    return joined(ring_parts(trace_.bytes(), end - setup_.size + from, to - from));
}

// None where the ring was never written, or has been written again since the TSC was `flushed`.
std::optional<SyncPoint> SnapshotBuffer::sync_after(u64 end, u64 offset, u64 flushed) const {
    const std::vector<u8> bytes = copy(end, offset, std::min(offset + psb_reach, setup_.size));
    const auto sync = find_sync_point(bytes, 0, flushed);
    if (!sync || sync->tsc > flushed) return {};
    return SyncPoint{offset + sync->position, sync->tsc};
}

// An offset whose next PSB is no later than `tsc`, and is near the last such; or else 0.
u64 SnapshotBuffer::offset_before(u64 end, u64 tsc, u64 flushed) const {
    u64 low = 0;
    for (u64 high = setup_.size; high - low > psb_reach;) {
        const u64 middle = (low + high) / 2;
        const auto sync = sync_after(end, middle, flushed);
        // The newest bytes may just not have come to a PSB yet.
        const bool is_later = sync ? sync->tsc > tsc : middle + psb_reach >= setup_.size;
        (is_later ? high : low) = middle;
    }
    return low;
}

// That of the first PSB that is later than `tsc`, or else the ring's size.
u64 SnapshotBuffer::offset_after(u64 end, u64 tsc, u64 flushed) const {
    for (u64 offset = offset_before(end, tsc, flushed); offset < setup_.size;) {
        const auto sync = sync_after(end, offset, flushed);
        if (sync && sync->tsc > tsc) return sync->position;
        offset = sync ? sync->position + psb_size : offset + psb_reach - longest_psb_header;
    }
    return setup_.size;
}

// From some PSBs before `tsc` to one after `until`. Tracing may go on meanwhile, and overwrite the
// oldest of that. The ring is searched where it is: most of it is often another task's.
std::vector<u8> SnapshotBuffer::copy_window(u64 tsc, u64 until) {
    constexpr u64 witness_size = 256;
    const u64 end = flush(), flushed = __rdtsc();
    const auto witness = [&] { return copy(end, setup_.size - witness_size, setup_.size); };
    const std::vector<u8> first_witness = witness();

    u64 from = 0, to = setup_.size;
    // A guest's packets have its own time until they are corrected.
    if (tsc && !setup_.correct) {
        from = offset_before(end, tsc, flushed);
        from -= std::min(from, 2 * psb_reach);
        if (until < flushed) to = std::max(from, offset_after(end, until, flushed));
    }
    std::vector<u8> window = copy(end, from, to);
    const u64 written_meanwhile = (flush() - end) & (setup_.size - 1);
    if (witness() != first_witness) {
        ++setup_.losses[Loss::trace_full];
        return {};
    }
    const u64 overwritten = std::clamp(written_meanwhile, from, to) - from;
    window.erase(window.begin(), window.begin() + i64(overwritten));
    return window;
}

std::optional<u64> SnapshotBuffer::snapshot(u64 tsc, u64 until) {
    // Readers join windows that overlap, so what is saved already need not be again.
    if (tsc >= window_tsc_ && until < last_sync_tsc_) return window_tsc_;
    if (tsc >= window_tsc_ || (!tsc && window_tsc_ != forever)) tsc = std::max(tsc, last_sync_tsc_);
    // For readers, a window takes the place of all that is later than its start.
    std::vector<u8> window = copy_window(tsc, std::max(until, saved_until_));
    const auto psb = find_psb(window);
    if (!psb) return {};
    if (setup_.correct) setup_.correct(cpu_, std::span(window).subspan(*psb), true);

    // One PSB more than the time asks for: a run of code can begin just before its record.
    std::optional<SyncPoint> start, previous;
    for (auto sync = find_sync_point(window, *psb, __rdtsc()); sync;) {
        if (!start || sync->tsc <= tsc) start = previous ? previous : sync;
        previous = sync;
        u64 next = sync->position + psb_size;
        // Past the start, only the last one matters.
        if (sync->tsc > tsc)
            next = std::max(next, window.size() - std::min<u64>(window.size(), 2 * psb_reach));
        sync = find_sync_point(window, next, sync->tsc);
    }
    if (!start || !previous) return {};
    window_tsc_ = start->tsc > last_sync_tsc_ ? start->tsc : std::min(window_tsc_, start->tsc);
    last_sync_tsc_ = previous->tsc;
    saved_until_ = std::max(saved_until_, std::min<u64>(until, __rdtsc()));
    setup_.on_trace(cpu_, offset_, Bytes(window).subspan(start->position), {});
    offset_ += round_up(window.size(), 8) + page_size;
    return start->tsc;
}

}  // namespace kvmpt
