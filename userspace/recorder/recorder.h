// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "detect/exit_tracker.h"
#include "model/event_queue.h"
#include "recorder/io_watch.h"

namespace kvmpt {

// The loop that takes a source's events to the sinks. It knows no clock but the source's.
class Recorder : private EventListener {
public:
    Recorder(EventSource& source, std::vector<Sink*> sinks);

    void watch_io(IoSource& source, u64 threshold) { io_.emplace(source, threshold, sinks_); }
    void start();
    void step();
    // A sink is done.
    [[nodiscard]] bool is_over() const;
    void finish();

    [[nodiscard]] u64 elapsed() const { return now_ - began_; }
    [[nodiscard]] u64 vms_seen() const { return vms_seen_; }

private:
    void on_events(std::span<const Event> events) override;
    void take_repeats(Repeats& repeats) override;
    void on_open_exits(std::span<const Event> events) override;
    void on_vm(const Vm& vm) override;
    void on_vm_gone(const Vm& vm) override { tell_all(&Sink::on_vm_gone, vm); }
    void on_guest_state(const GuestState& one) override { tell_all(&Sink::on_guest_state, one); }
    void on_guest_clock(u32 cpu, const GuestClock& clock) override {
        tell_all(&Sink::on_guest_clock, cpu, clock);
    }
    void on_counts(const Rows& rows) override { tell_all(&Sink::on_counts, rows); }
    void on_run(const Run& run, bool is_over) override { tell_all(&Sink::on_run, run, is_over); }
    void on_sideband(const perfdata::Record& record, const perfdata::Origin& origin) override {
        tell_all(&Sink::on_sideband, record, origin);
    }
    void on_host_change(const std::set<u32>& cpus) override {
        tell_all(&Sink::on_host_change, cpus);
    }

    void track_until(u64 time);
    void visit_open(u64 latency, const ExitTracker::Take& visit);
    void tell_all(auto method, const auto&... arguments) {
        for (Sink* sink : sinks_) (sink->*method)(arguments...);
    }

    EventSource& source_;
    std::vector<Sink*> sinks_;
    bool wants_exits_;
    EventQueue queue_;
    ExitTracker tracker_;
    ExitTracker open_exits_;  // of exits that are under way, and that the source may yet only count
    std::optional<IoWatch> io_;
    u64 began_ = 0, now_ = 0, vms_seen_ = 0;
};

}  // namespace kvmpt
