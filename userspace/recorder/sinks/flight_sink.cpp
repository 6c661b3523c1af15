// SPDX-License-Identifier: GPL-2.0
#include "recorder/sinks/flight_sink.h"

namespace kvmpt {
namespace {

// 80 MB, shared among the CPUs.
constexpr size_t max_events = 2'000'000;
// Of records before a stall, so that its window shows what led to it.
constexpr u64 lead_in = 1 * millisecond;

}  // namespace

void FlightSink::Recent::forget_oldest() {
    const Event& event = events.front();
    if (event.kind == Kind::switch_in || event.kind == Kind::exit) running = event;
    while (!states.empty() && states.front().exit.time <= event.time) states.pop_front();
    events.pop_front();
}

void FlightSink::on_ordered_events(std::span<const Event> events) {
    for (const Event& event : events) {
        const auto [place, is_new] = cpus_.try_emplace(event.cpu);
        if (is_new) events_kept_ = max_events / cpus_.size();
        Recent& recent = place->second;
        recent.events.push_back(event);
        while (recent.events.size() > std::max<size_t>(events_kept_, 1) ||
               recent.events.front().time + horizon < event.time)
            recent.forget_oldest();
    }
}

void FlightSink::on_guest_state(const GuestState& state) {
    archive_.on_guest_state(state);
    cpus_[state.exit.cpu].states.push_back(state);
    events_kept_ = max_events / cpus_.size();
}

void FlightSink::start(u64 now) {
    round_timer_.start(now);
    end_period(now);
    ArchiveSink::start(now);
}

void FlightSink::save_window(u32 cpu, u64 from, u64 now) {
    const u64 trace_begins = trace_.snapshot(cpu, from).value_or(from);
    from = std::min(from - std::min(from, lead_in), trace_begins);
    from = std::max(from, now - std::min(now, horizon));

    RecordingWriter& writer = archive_.writer();
    Recent& recent = cpus_[cpu];
    while (!recent.events.empty() && recent.events.front().time < from) recent.forget_oldest();
    if (const auto running = std::exchange(recent.running, {})) {
        const Event gap{.time = from, .kind = Kind::gap, .cpu = u16(cpu)};
        writer.add({&gap, 1});
        writer.add({PERF_RECORD_ITRACE_START, 0, Builder().put(running->pid, running->tid).bytes()},
                   {running->pid, running->tid, from, cpu}, Stream::pt);
    }
    for (const GuestState& state : std::exchange(recent.states, {})) writer.add(state);
    for (const Event& event : std::exchange(recent.events, {})) writer.add({&event, 1});
}

void FlightSink::save_catches(u64 now) {
    const std::vector<Stall> catches = trigger_.take_catches();
    if (catches.empty()) return;
    std::map<u32, u64> first_use;  // of each CPU
    for (const Stall& stall : catches)
        for (const Stretch& stretch : stall.stretches) {
            if (!stretch.on_cpu) continue;
            u64& from = first_use.try_emplace(stretch.cpu, forever).first->second;
            from = std::min(from, stretch.begin);
        }
    for (const auto& [cpu, from] : first_use) save_window(cpu, from, now);
    for (const Stall& stall : catches) {
        archive_.writer().introduce(stall.vm);
        archive_.writer().add(Note(stall));
    }
    archive_.mark_caught();
    has_unsaved_news_ = true;
}

void FlightSink::end_period(u64 now) {
    for (const auto& [key, row] : std::exchange(rows_, {})) {
        archive_.writer().introduce(key.vm);
        archive_.writer().add(Note(Period{period_begin_, now, key, row}));
    }
    period_begin_ = now;
    archive_.set_counted_until(now);
    has_unsaved_news_ = true;
}

void FlightSink::tick(u64 now, const OpenStalls& open_stalls) {
    trigger_.look_at(open_stalls);
    save_catches(now);
    ArchiveSink::tick(now, open_stalls);
}

// What waits to be compressed has not made the file grow.
bool FlightSink::prepare_checkpoint(u64 now, bool has_grown) {
    if (now - period_begin_ >= period_length) end_period(now);
    if (!std::exchange(has_unsaved_news_, false) && !has_grown) return false;
    if (round_timer_.fire(now)) archive_.end_round(now);
    return true;
}

void FlightSink::end_file(u64 now, bool /*is_last*/) {
    save_catches(now);
    end_period(now);
}

}  // namespace kvmpt
