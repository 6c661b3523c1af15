// SPDX-License-Identifier: GPL-2.0
#include "recorder/sinks/flight_sink.h"

namespace kvmpt {
namespace {

// 80 MB, shared among the CPUs.
constexpr size_t max_events = 2'000'000;
constexpr u64 lead_in = 1 * millisecond;

}  // namespace

FlightRecorder::FlightRecorder(u64 threshold, Snapshot snapshot, Losses& losses)
    : threshold_(threshold), snapshot_(std::move(snapshot)), losses_(losses) {}

void FlightRecorder::Cpu::forget_oldest() {
    const Event& event = events.front();
    if (event.kind == Kind::switch_in || event.kind == Kind::exit) running = event;
    while (!states.empty() && states.front().exit.time <= event.time) states.pop_front();
    events.pop_front();
}

void FlightRecorder::add(const Event& event) {
    const auto [place, is_new] = cpus_.try_emplace(event.cpu);
    if (is_new) events_kept_ = max_events / cpus_.size();
    Cpu& cpu = place->second;
    cpu.events.push_back(event);
    while (cpu.events.size() > events_kept_ || cpu.events.front().time + horizon < event.time)
        cpu.forget_oldest();
}

void FlightRecorder::add(const GuestState& state) { cpus_[state.exit.cpu].states.push_back(state); }

// With no token left, only an exit twice as slow as any in this burst gets through.
bool FlightRecorder::admit(const Exit& exit) {
    const u64 earned = (exit.end - std::min(exit.end, refilled_)) / refill_period;
    refilled_ += earned * refill_period;
    tokens_ = std::min(burst, tokens_ + earned);
    if (tokens_ == burst) worst_in_burst_ = 0;
    if (!tokens_ && exit.latency() < 2 * worst_in_burst_) return false;
    tokens_ -= tokens_ ? 1 : 0;
    worst_in_burst_ = std::max(worst_in_burst_, exit.latency());
    ++caught_;
    return true;
}

void FlightRecorder::on_exit(const Exit& exit) {
    rows_[RowKey::of(exit)].add(exit);
    if (!open_.empty() && open_.erase(exit.tid)) {
        // Its first note stands if its end was lost. If its VM was killed, it never finished.
        if (exit.ending == Exit::Ending::lost) return;
        Exit& noted = pending_.emplace_back(exit);
        if (exit.ending == Exit::Ending::abandoned) noted.ending = Exit::Ending::open;
    } else if (exit.has_latency() && exit.latency() > threshold_) {
        if (admit(exit))
            pending_.push_back(exit);
        else
            ++losses_[Loss::triggers];
    }
}

void FlightRecorder::save_window(u32 number, u64 from, u64 now, RecordingWriter& output) {
    from = std::min(from - std::min(from, lead_in), snapshot_(number, from).value_or(from));
    from = std::max(from, now - std::min(now, horizon));
    Cpu& cpu = cpus_[number];
    while (!cpu.events.empty() && cpu.events.front().time < from) cpu.forget_oldest();
    if (const auto running = std::exchange(cpu.running, {})) {
        const Event gap{.time = from, .kind = Kind::gap, .cpu = u16(number)};
        output.add({&gap, 1});
        output.add({PERF_RECORD_ITRACE_START, 0, Builder().put(running->pid, running->tid).bytes()},
                   {running->pid, running->tid, from, number}, Stream::pt);
    }
    for (const GuestState& state : std::exchange(cpu.states, {})) output.add(state);
    for (const Event& event : std::exchange(cpu.events, {})) output.add({&event, 1});
}

bool FlightRecorder::tick(u64 now, ExitTracker& tracker, RecordingWriter& output) {
    tracker.visit_open(now, threshold_, [&](const Exit& exit) {
        if (!open_.contains(exit.tid) && admit(exit))
            open_.insert(exit.tid), pending_.push_back(exit);
    });
    if (pending_.empty()) return false;
    std::map<u32, u64> windows;
    for (const Exit& exit : pending_)
        for (const Stretch& stretch : exit.stretches)
            if (u64& from = windows.try_emplace(stretch.cpu, forever).first->second; stretch.on_cpu)
                from = std::min(from, stretch.begin);
    for (const auto& [cpu, from] : windows)
        if (from != forever) save_window(cpu, from, now, output);
    for (const Exit& exit : std::exchange(pending_, {})) {
        output.introduce(exit.vm);
        output.add(Note(exit));
    }
    return true;
}

void FlightRecorder::write_period(u64 now, RecordingWriter& output) {
    for (const auto& [key, row] : std::exchange(rows_, {})) {
        output.introduce(key.vm);
        output.add(Note(Period{period_begin_, now, key, row}));
    }
    period_begin_ = now;
}

}  // namespace kvmpt
