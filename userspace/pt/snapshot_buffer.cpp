// SPDX-License-Identifier: GPL-2.0
// Copies the latest trace out of a ring that the CPU may still be writing.
#include "pt/snapshot_buffer.h"

#include <x86intrin.h>

#include "pt/packets.h"

namespace kvmpt {

void SnapshotBuffer::pass_on_first_record() {
    if (!has_begun_) drain_records();
}

// Returns the ring's last bytes, back to two PSBs before `tsc`. Tracing may go on meanwhile, and
// overwrite the oldest of them. Empty if it came all the way round.
std::vector<u8> SnapshotBuffer::copy_window(u64 tsc) {
    constexpr u64 witness_size = 256, first_try = 256 * kib;
    const u64 end = flush();
    const auto last = [&](u64 size) {
        return joined(ring_parts(trace_.bytes(), end - size, size));
    };
    const std::vector<u8> witness = last(witness_size);

    std::vector<u8> window;
    const bool wants_all = setup_.correct || !tsc;
    for (u64 size = wants_all ? setup_.size : first_try; window.size() < setup_.size; size *= 4) {
        window = last(std::min(size, setup_.size));
        const auto first = find_sync_point(window, 0, __rdtsc());
        const auto second =
            first ? find_sync_point(window, first->position + psb_size, first->tsc) : first;
        if (second && second->tsc <= tsc) break;
    }
    const u64 written_meanwhile = (flush() - end) & (setup_.size - 1);
    if (last(witness_size) != witness) return {};
    const u64 overwritten = std::max(written_meanwhile + window.size(), setup_.size) - setup_.size;
    window.erase(window.begin(), window.begin() + i64(overwritten));
    return window;
}

std::optional<u64> SnapshotBuffer::snapshot(u64 tsc) {
    // Readers join windows that overlap, so what is saved already need not be again.
    if (tsc >= window_tsc_ || (!tsc && window_tsc_ != forever)) tsc = std::max(tsc, last_sync_tsc_);
    std::vector<u8> window = copy_window(tsc);
    if (window.empty()) ++setup_.losses[Loss::trace_full];
    const auto psb = find_psb(window);
    if (!psb) return {};
    if (setup_.correct) setup_.correct(cpu_, std::span(window).subspan(*psb), true);

    // One PSB more than the time asks for: a run of code can begin just before its record.
    std::optional<SyncPoint> start, previous;
    for (auto sync = find_sync_point(window, *psb, __rdtsc()); sync;
         sync = find_sync_point(window, sync->position + psb_size, sync->tsc)) {
        if (!start || sync->tsc <= tsc) start = previous ? previous : sync;
        previous = sync;
    }
    if (!start || !previous) return {};
    window_tsc_ = start->tsc > last_sync_tsc_ ? start->tsc : std::min(window_tsc_, start->tsc);
    last_sync_tsc_ = previous->tsc;
    setup_.on_trace(cpu_, offset_, Bytes(window).subspan(start->position), {});
    offset_ += round_up(window.size(), 8) + page_size;
    return start->tsc;
}

}  // namespace kvmpt
