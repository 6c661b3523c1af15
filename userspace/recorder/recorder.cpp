// SPDX-License-Identifier: GPL-2.0
#include "recorder/recorder.h"

namespace kvmpt {

Recorder::Recorder(EventSource& source, std::vector<Sink*> sinks)
    : source_(source),
      sinks_(std::move(sinks)),
      wants_exits_(std::ranges::any_of(sinks_, &Sink::wants_exits)),
      tracker_([this](const Exit& exit) { tell_all(&Sink::on_exit, exit); },
               [this](const Stall& stall) { tell_all(&Sink::on_stall, stall); }) {}

void Recorder::start() {
    began_ = now_ = source_.start(*this);
    tell_all(&Sink::start, now_);
}

void Recorder::step() {
    now_ = std::max(now_, source_.poll());
    track_until(now_);
    tell_all(&Sink::tick, now_, OpenStalls([this](u64 latency, const ExitTracker::Take& visit) {
        tracker_.visit_open(now_, latency, visit,
                            std::bind_front(&EventSource::is_runnable, &source_));
    }));
}

bool Recorder::is_over() const {
    return source_.has_ended() || std::ranges::any_of(sinks_, &Sink::is_done);
}

void Recorder::finish() {
    // The records end before the trace does, so that there is trace for each of them.
    now_ = std::max(now_, source_.poll());
    tell_all(&Sink::stop);
    source_.stop();
    track_until(forever);
    tracker_.finish(now_);
    tell_all(&Sink::finish, now_);
}

void Recorder::track_until(u64 time) {
    if (!wants_exits_) return;
    timeline_.release(time, [&](std::span<const Event> events) {
        tell_all(&Sink::on_ordered_events, events);
        for (const Event& event : events) tracker_.add(event);
    });
}

void Recorder::on_events(std::span<const Event> events) {
    tell_all(&Sink::on_events, events);
    if (!wants_exits_) return;
    for (const Event& event : events) timeline_.add(event);
}

void Recorder::on_guest_state(const GuestState& state) { tell_all(&Sink::on_guest_state, state); }

void Recorder::on_guest_clock(u32 cpu, const GuestClock& clock) {
    tell_all(&Sink::on_guest_clock, cpu, clock);
}

void Recorder::on_vm(const Vm& vm) {
    ++vms_seen_;
    tell_all(&Sink::on_vm, vm);
}

void Recorder::on_vm_gone(const Vm& vm) { tell_all(&Sink::on_vm_gone, vm); }

void Recorder::on_sideband(const perfdata::Record& record, const perfdata::Origin& origin) {
    tell_all(&Sink::on_sideband, record, origin);
}

void Recorder::on_host_change(const std::set<u32>& cpus) { tell_all(&Sink::on_host_change, cpus); }

}  // namespace kvmpt
