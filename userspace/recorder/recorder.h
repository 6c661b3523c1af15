// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "model/timeline.h"
#include "host/host.h"
#include "recorder/sinks/flight_sink.h"
#include "recorder/sinks/metrics_sink.h"
#include "base/signals.h"
#include "pt/pt_capture.h"
#include "base/workload.h"

namespace kvmpt {

// The recording daemon's loop.
class Recorder : private EventListener {
public:
    // Traces if `host` has PT. `workload` may be null.
    Recorder(const RecordOptions& options, const Host& host, GuestSymbols guests,
             Workload* workload);

    // Returns the exit status.
    int run();

private:
    void on_events(std::span<const Event> events) override;
    void on_guest_state(const GuestState& state) override;
    void on_guest_clock(u32 cpu, const GuestClock& clock) override {
        tracer_->on_guest_clock(cpu, clock);
    }
    void on_vm(const Vm& vm) override;
    void on_vm_gone(const Vm& vm) override;
    void on_sideband(const perfdata::Record& record, const perfdata::Origin& origin) override {
        archive_->on_sideband(record, origin);
    }

    void watch(int fd);
    void start();
    void wait();
    void step();
    void analyse(u64 until);
    void follow_host();
    void checkpoint();
    void publish_metrics();
    void stop();
    [[nodiscard]] bool is_over() const;
    [[nodiscard]] std::string progress() const;
    // Whether `period` has passed since `last`, which it then moves.
    bool is_due(u64& last, u64 period) const { return now_ - last >= period && (last = now_); }

    const RecordOptions& options_;
    Workload* workload_;
    Signals signals_{SIGINT, SIGTERM, SIGHUP, SIGUSR2};
    Fd epoll_;
    std::map<int, Fd> targets_;  // pidfds of those still running
    Losses losses_;
    ModuleSource collector_;  // before the tracer, so that the module outlasts its events
    std::optional<PtCapture> tracer_;
    std::optional<Archive> archive_;

    Timeline timeline_;
    std::optional<ExitTracker> tracker_;
    std::optional<FlightRecorder> flight_;
    std::optional<Metrics> metrics_;

    u64 began_ = 0, now_ = 0, vms_seen_ = 0, snapshots_ = 0, unpaused_before_ = 0;
    u64 checkpoint_time_ = 0, checkpoint_size_ = 0, round_time_ = 0, period_time_ = 0,
        host_time_ = 0, metrics_time_ = 0;
    bool was_told_to_stop_ = false, metrics_failed_ = false, has_new_catch_ = false;
};

}  // namespace kvmpt
