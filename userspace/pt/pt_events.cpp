// SPDX-License-Identifier: GPL-2.0
#include "pt/pt_events.h"

#include <sys/mman.h>
#include <x86intrin.h>

#include "pt/packets.h"

namespace kvmpt {

using namespace perfdata;

namespace {

// On 6.1 every pause makes a record. In overwrite mode, a full ring and no origin make that
// cheaper.
u64 ring_size(bool overwrite) { return overwrite ? page_size : PtBuffer::record_ring_size; }

perf_event_attr attr_of(const PtBuffer::Setup& setup) {
    perf_event_attr attr = setup.attr;
    attr.aux_watermark = setup.overwrite ? 0 : std::min(setup.size / 8, 1 * gib);
    attr.sample_id_all = !setup.overwrite;
    return attr;
}

}  // namespace

PtBuffer::PtBuffer(const Setup& setup, u32 cpu, const std::vector<u32>* threads, u64 first_offset)
    : setup_(setup), cpu_(cpu), is_per_task_(threads != nullptr), offset_(first_offset) {
    if (threads) {
        for (const u32 tid : *threads) follow(tid);
    } else if (Fd event = open_event(attr_of(setup), -1, int(cpu)); event || errno != ENODEV) {
        check(event.get(), "open Intel PT on CPU {} (kvmpt doctor may say why)", cpu);
        events_.push_back(std::move(event));
    }
    if (events_.empty()) return;
    perf_event_mmap_page& page =
        records_.emplace(events_[0], ring_size(setup.overwrite), !setup.overwrite).page();
    page.aux_offset = page.data_offset + page.data_size;
    page.aux_size = setup.size;
    // A buffer whose reader cannot move the tail overwrites itself.
    trace_ = map_event(events_[0], setup.size, PROT_READ | (setup.overwrite ? 0 : PROT_WRITE),
                       page.aux_offset);
    for (size_t i = 1; i < events_.size(); ++i)
        control_event(events_[i], PERF_EVENT_IOC_SET_OUTPUT, fd());
}

void PtBuffer::follow(u32 tid) {
    perf_event_attr attr = attr_of(setup_);
    attr.inherit = 1;
    Fd event = open_event(attr, int(tid), int(cpu_));
    if (!event && (errno == ESRCH || errno == ENODEV || (errno == EBUSY && !events_.empty())))
        return;
    check(event.get(), "open Intel PT for thread {} (try -a, which needs less)", tid);
    if (trace_) control_event(event, PERF_EVENT_IOC_SET_OUTPUT, fd());
    events_.push_back(std::move(event));
}

void PtBuffer::enable() {
    if (!setup_.attr.enable_on_exec)
        for (const Fd& event : events_) control_event(event, PERF_EVENT_IOC_ENABLE);
    is_enabled_ = true;
}

void PtBuffer::disable() {
    for (const Fd& event : events_) control_event(event, PERF_EVENT_IOC_DISABLE);
    is_enabled_ = false;
}

u64 PtBuffer::head() const {
    return std::atomic_ref(records_->page().aux_head).load(std::memory_order_acquire);
}

// The head moves only when the driver stops. The module touches only exclude_guest events.
u64 PtBuffer::flush() {
    if (is_enabled_ && setup_.attr.exclude_guest)
        setup_.channel.flush_pt(cpu_);
    else if (is_enabled_ && setup_.overwrite)
        disable(), enable();
    return head();
}

// Notes where the CPU ran out of room. It stops there in the middle of a packet, and the driver may
// start it again in what room is left, so this need not be the end of the trace.
void PtBuffer::drain_records() {
    const auto cut_at = [&](u64 position) {
        if (!setup_.overwrite) cut_ = std::min(cut_, position);
    };
    // The record that says so may be lost. The driver stops the CPU within two regions of the end.
    const u64 earliest =
        records_->page().aux_tail + setup_.size - 2 * std::max(setup_.size / 8, page_size);
    if (records_->is_full() && head() >= earliest) cut_at(earliest);
    if (head() - tail_ > setup_.size) cut_at(tail_);  // it did not stop, and overwrote the trace
    records_->drain([&](const Record& record, Origin origin) {
        origin.cpu = cpu_;
        if (record.type == PERF_RECORD_ITRACE_START) {
            Parser in(record.body);
            origin.pid = in.get<u32>(), origin.tid = in.get<u32>();
            setup_.on_record(record, origin), has_begun_ = true;
        }
        if (record.type != PERF_RECORD_AUX) return;
        const auto update = Parser(record.body).get<AuxUpdate>();
        if (update.flags & PERF_AUX_FLAG_TRUNCATED) cut_at(update.offset + update.size);
        if (update.flags & PERF_AUX_FLAG_PARTIAL)
            ++setup_.losses[Loss::trace_partial], setup_.on_record(record, origin);
    });
}

// The last PSB before `cut` is sure to follow a whole packet.
u64 PtBuffer::last_psb_before(u64 cut) const {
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
bool PtBuffer::was_disabled() {
    if (!may_be_disabled_ || !is_enabled_) return false;
    // A task's event also stands still while it sleeps. Enabling one that is enabled does nothing.
    if (is_per_task_) return enable(), false;
    may_be_disabled_ = is_counting(events_[0]);
    return !may_be_disabled_;
}

void PtBuffer::pass_on(Bytes first, Bytes rest) {
    std::vector<u8> copy;
    if (setup_.correct || after_gap_) {
        copy = joined({first, rest});
        // The driver resumes in the middle of the flow.
        const auto start = after_gap_ ? find_psb(copy) : 0;
        if (!start) return;
        const std::span<u8> usable = std::span(copy).subspan(*start);
        if (setup_.correct) setup_.correct(cpu_, usable, after_gap_);
        first = usable, rest = {}, after_gap_ = false;
    }
    if (first.empty()) return;
    setup_.on_trace(cpu_, offset_, first, rest);
    offset_ += round_up(first.size() + rest.size(), 8);
}

// The kernel is told of whole pages only. With a tail inside a page, the driver can put its stop
// marker just behind the CPU, which then writes on for a whole lap.
void PtBuffer::release_up_to(u64 position) {
    tail_ = position;
    std::atomic_ref(records_->page().aux_tail)
        .store(tail_ - tail_ % page_size, std::memory_order_release);
}

void PtBuffer::drain(bool all) {
    if (setup_.overwrite) {
        if (!has_begun_) drain_records();
        return;
    }
    if (all) flush();
    // Before the records, so that any cut below it is known.
    u64 end = head();
    drain_records();
    if (!all && cut_ == forever && end - tail_ < setup_.size / 16) return;
    may_be_disabled_ |= cut_ != forever;
    const bool stopped = cut_ != forever || was_disabled();
    // Only disabling the event ends the state that a full buffer leaves it in.
    const bool restart = stopped && is_enabled_;
    if (restart) disable();
    if (stopped) end = head(), drain_records();
    const u64 usable = cut_ == forever ? end : last_psb_before(std::exchange(cut_, forever));
    const auto [first, rest] = ring_parts(trace_.bytes(), tail_, usable - tail_);
    pass_on(first, rest);
    release_up_to(end);
    if (restart) enable();
    if (!stopped) return;
    ++setup_.losses[Loss::trace_full];
    const AuxUpdate cut{offset_, 0, PERF_AUX_FLAG_TRUNCATED};
    setup_.on_record({PERF_RECORD_AUX, 0, bytes_of(cut)}, {.cpu = cpu_});
    offset_ += page_size;
    after_gap_ = true;
}

// Tracing goes on meanwhile, and overwrites the oldest part. Empty if it lapped the copy.
std::vector<u8> PtBuffer::copy_window(u64 tsc) {
    constexpr u64 witness_size = 256;
    const u64 end = flush();
    const auto last = [&](u64 size) {
        return joined(ring_parts(trace_.bytes(), end - size, size));
    };
    const std::vector<u8> witness = last(witness_size);
    std::vector<u8> window;
    for (u64 size = setup_.correct || !tsc ? setup_.size : 256 * kib; window.size() < setup_.size;
         size *= 4) {
        window = last(std::min(size, setup_.size));
        const auto first = find_sync_point(window, 0, __rdtsc());
        const auto second =
            first ? find_sync_point(window, first->position + psb_size, first->tsc) : first;
        if (second && second->tsc <= tsc) break;
    }
    const u64 reach = ((flush() - end) & (setup_.size - 1)) + window.size();
    if (last(witness_size) != witness) return {};
    window.erase(window.begin(), window.begin() + i64(reach - std::min(reach, setup_.size)));
    return window;
}

std::optional<u64> PtBuffer::snapshot(u64 tsc) {
    // Readers join windows that overlap.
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
