// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "sources/event_source.h"
#include "sources/exits/area.h"

namespace kvmpt {

// Appends the events of a step. `event` has all but its kind, value, flags and CPU.
void append_step(const kvmpt_step& step, Event event, std::vector<Event>& events);

// Scans the log of a thread whose quick exits stay in the kernel, for what cannot wait until its
// exit ends: an exit that is growing old, and a run that may be a storm.
class QuietThread {
public:
    // One scan of all threads. Its times are in ticks.
    struct Round {
        EventListener& listener;
        Losses& losses;
        const kvmpt_settings& settings;
        perfdata::Clock clock;
        u64 ticks = 0, show_after = 0;
        bool finds_storms = false;
        std::vector<Event> open_exits, events;
    };

    // `exit` is one of the thread's.
    QuietThread(const kvmpt_thread& shared, const Event& exit) : shared_(shared), whose_(exit) {}

    void scan(Round& round);
    // For a thread that has ended.
    void finish(Round& round);
    // For the end of a recording: gives the exit that is under way as ordinary events.
    void flush_open_exit(Round& round);
    // Another thread ran its vCPU at these ticks, which ended any exit that it was in.
    void note_vcpu_taken(u64 ticks);
    [[nodiscard]] bool was_open_when_taken(u64 exit_ticks) const {
        return exit_ticks == abandoned_exit_;
    }
    // Makes the event of a step that the kernel has sent agree with what was shown of it.
    void reconcile(u64 ticks, Event& event) const;

    [[nodiscard]] const Event& whose() const { return whose_; }

private:
    struct Pin {
        perfdata::Clock clock;
        u64 until = 0;  // in ticks
    };

    [[nodiscard]] const kvmpt_step& step_at(u64 position) const {
        return shared_.log[position % KVMPT_LOG_STEPS];
    }
    [[nodiscard]] bool is_in_exit(u64 exit, u64 head) const;
    [[nodiscard]] u64 traced_at(u64 exit, u64 head) const;
    [[nodiscard]] u64 wake_up_of(u64 head) const;
    [[nodiscard]] bool is_growing_old(const Round& round, u64 exit, u64 head) const;
    void append(const Round& round, const kvmpt_step& step, std::vector<Event>& events) const;
    u64 copy_steps(const Round& round, u64 from, u64 until, std::vector<Event>& events,
                   u64 known_wake = 0) const;
    void show_context(Round& round);
    void show_open_exit(Round& round, u64 exit, u64 head);
    void end_open_exit(Round& round);
    void report(Round& round, const kvmpt_run& run, bool has_ended);
    void scan_runs(Round& round, bool is_last);

    const kvmpt_thread& shared_;
    Event whose_;
    // Positions in its log, and the last wake-up that was shown. The first is 0 with no open exit.
    u64 shown_exit_ = 0, shown_until_ = 0, shown_wake_ = 0;
    u64 context_ = 0, context_until_ = 0;
    // A clock that is corrected as we go must not give one exit or one run two beginnings.
    // The next exit can be shown before the records of the last one are read.
    Pin earlier_pin_, pin_;
    u64 run_ticks_ = 0, run_began_ = 0;
    u64 ended_runs_ = 0, exits_at_runs_end_ = 0;
    u64 abandoned_exit_ = 0;  // its ticks
};

}  // namespace kvmpt
