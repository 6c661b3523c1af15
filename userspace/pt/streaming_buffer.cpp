// SPDX-License-Identifier: GPL-2.0
// Reads a CPU's trace as it comes, and marks where some is missing.
#include "pt/streaming_buffer.h"

#include "pt/packets.h"

namespace kvmpt {
using namespace perfdata;

// A CPU that runs out of room stops in the middle of a packet, and the driver may start it again in
// what room is left. So a cut need not be at the end of the trace.
void StreamingBuffer::look_for_cut() {
    // The record that tells of it may be lost. The driver stops within two regions of the end.
    const u64 earliest = page().aux_tail + setup_.size - 2 * std::max(setup_.size / 8, page_size);
    if (records_->is_full() && head() >= earliest) cut_ = std::min(cut_, earliest);
    const bool was_overrun = head() - tail_ > setup_.size;
    if (was_overrun) cut_ = std::min(cut_, tail_);
    cut_ = std::min(cut_, drain_records());
}

// The last PSB before `cut` is sure to follow a whole packet.
u64 StreamingBuffer::last_psb_before(u64 cut) const {
    constexpr u64 longest_psb_period = 128 * kib;
    const u64 size = std::min(cut - std::min(cut, tail_), longest_psb_period);
    const std::vector<u8> bytes = joined(ring_parts(trace_.bytes(), cut - size, size));
    u64 last = 0;
    for (u64 from = 0; const auto psb = find_psb(Bytes(bytes).subspan(from));
         from = last + psb_size)
        last = from + *psb;
    return std::max(tail_, cut - size + last);
}

// If perf schedules an event in while its buffer is full, it disables it at some later wake-up, and
// writes no record of that.
bool StreamingBuffer::was_disabled() {
    const bool has_moved = std::exchange(head_at_last_check_, head()) != head();
    // A task's event also stands still while it sleeps, so revive_tasks() sees to those.
    if (!may_be_disabled_ || !is_enabled_ || has_moved || is_per_task_) return false;
    may_be_disabled_ = is_counting(events_[0]);
    return !may_be_disabled_;
}

void StreamingBuffer::pass_on(Bytes first, Bytes rest) {
    std::vector<u8> copy;
    if (setup_.correct || after_gap_) {
        copy = joined({first, rest});
        // The driver resumes in the middle of the flow.
        const auto start = after_gap_ ? find_psb(copy) : 0;
        if (!start) return;
        const std::span<u8> usable = std::span(copy).subspan(*start);
        if (setup_.correct) setup_.correct(cpu_, usable, after_gap_);
        first = usable;
        rest = {};
        after_gap_ = false;
    }
    if (first.empty()) return;
    setup_.on_trace(cpu_, offset_, first, rest);
    offset_ += round_up(first.size() + rest.size(), 8);
}

// The kernel is told of whole pages only. With a tail inside a page, the driver can put its stop
// marker just behind the CPU, which then writes on for a whole lap.
void StreamingBuffer::release_up_to(u64 position) {
    tail_ = position;
    std::atomic_ref(page().aux_tail).store(tail_ - tail_ % page_size, std::memory_order_release);
}

void StreamingBuffer::report_gap() {
    ++setup_.losses[Loss::trace_full];
    const AuxUpdate cut{.offset = offset_, .flags = PERF_AUX_FLAG_TRUNCATED};
    setup_.on_record({PERF_RECORD_AUX, 0, bytes_of(cut)}, {.cpu = cpu_});
    offset_ += page_size;
    after_gap_ = true;
}

void StreamingBuffer::drain(Effort effort) {
    if (effort == Effort::flush) flush();
    // Before the records, so that any cut below it is known.
    u64 end = head();
    look_for_cut();
    const bool is_cut = cut_ != forever;
    if (effort == Effort::routine && !is_cut && end - tail_ < setup_.size / 16) return;

    may_be_disabled_ |= is_cut;
    const bool has_stopped = is_cut || (effort != Effort::routine && was_disabled());
    // Only disabling the event ends the state that a full buffer leaves it in.
    const bool restarts = has_stopped && is_enabled_;
    if (restarts) disable();
    if (has_stopped) {
        end = head();
        look_for_cut();
    }
    const u64 usable = cut_ == forever ? end : last_psb_before(std::exchange(cut_, forever));
    const auto [first, rest] = ring_parts(trace_.bytes(), tail_, usable - tail_);
    pass_on(first, rest);
    release_up_to(end);
    if (restarts) enable();
    if (has_stopped) report_gap();
}

}  // namespace kvmpt
