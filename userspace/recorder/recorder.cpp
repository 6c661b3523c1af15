// SPDX-License-Identifier: GPL-2.0
#include "recorder/recorder.h"

namespace kvmpt {
namespace {

ExitTracker::Switches switches_of(const EventSource& source) {
    if (!source.keeps_switches()) return {};
    return std::bind_front(&EventSource::switches, &source);
}

}  // namespace

Recorder::Recorder(EventSource& source, std::vector<Sink*> sinks)
    : source_(source),
      sinks_(std::move(sinks)),
      wants_exits_(std::ranges::any_of(sinks_, &Sink::wants_exits)),
      tracker_([this](const Exit& exit) { tell_all(&Sink::on_exit, exit); },
               [this](const Stall& stall) { tell_all(&Sink::on_stall, stall); },
               switches_of(source)),
      open_exits_({}, {}, switches_of(source)) {
    u64 threshold = forever;
    for (const Sink* sink : sinks_) threshold = std::min(threshold, sink->slower_than());
    tracker_.set_threshold(threshold);
}

void Recorder::start() {
    // Context switches, the trace, and then the records: so there is trace for each record, and
    // stock perf knows the thread for all of the trace.
    source_.prepare();
    tell_all(&Sink::prepare);
    began_ = now_ = source_.start(*this);
    tell_all(&Sink::start, now_);
}

void Recorder::step() {
    now_ = std::max(now_, source_.poll());
    track_until(now_);
    if (io_) io_->poll();
    if (std::ranges::any_of(sinks_, [&](const Sink* sink) { return sink->wants_counts(now_); })) {
        source_.report_counts();
        if (io_) io_->report_counts();
    }
    tell_all(&Sink::tick, now_, OpenStalls(std::bind_front(&Recorder::visit_open, this)));
}

void Recorder::visit_open(u64 latency, const ExitTracker::Take& visit) {
    const ExitTracker::IsRunnable is_runnable = [&](u32 tid) { return source_.is_runnable(tid); };
    tracker_.visit_open(now_, latency, visit, is_runnable);
    const auto visit_if_new = [&](const Stall& stall) {
        if (!tracker_.has_reached(stall)) visit(stall);
    };
    open_exits_.visit_open(now_, latency, visit_if_new, is_runnable);
    if (io_) io_->visit_open(visit);
}

bool Recorder::is_over() const { return std::ranges::any_of(sinks_, &Sink::is_done); }

void Recorder::finish() {
    // The records end before the trace does.
    now_ = std::max(now_, source_.poll());
    if (io_) io_->poll();
    tell_all(&Sink::stop);
    source_.stop();
    track_until(forever);
    tracker_.finish(now_);
    if (io_) {
        io_->report_counts();
        io_->finish();
    }
    tell_all(&Sink::finish, now_);
}

void Recorder::track_until(u64 time) {
    if (!wants_exits_) return;
    queue_.release(time, [&](std::span<const Event> events) {
        tell_all(&Sink::on_ordered_events, events);
        for (const Event& event : events)
            if (!(event.flags & flag_context)) tracker_.add(event);
    });
}

void Recorder::on_events(std::span<const Event> events) {
    tell_all(&Sink::on_events, events);
    if (!wants_exits_) return;
    for (const Event& event : events) queue_.add(event);
}

// Of the sinks that want no exits, only a file needs each record.
void Recorder::take_repeats(Repeats& repeats) {
    if (wants_exits_) return;
    for (Sink* sink : sinks_) sink->take_repeats(repeats);
}

void Recorder::on_open_exits(std::span<const Event> events) {
    for (const Event& event : events) open_exits_.add(event);
}

void Recorder::on_vm(const Vm& vm) {
    ++vms_seen_;
    tell_all(&Sink::on_vm, vm);
    if (io_) io_->add(vm);
}

}  // namespace kvmpt
