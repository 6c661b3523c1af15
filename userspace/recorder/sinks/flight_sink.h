// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <deque>
#include <functional>

#include "model/exit_tracker.h"
#include "store/recording_writer.h"

namespace kvmpt {

// Decides which exits are worth saving, and saves what surrounds them. The rest are only counted.
class FlightRecorder {
public:
    // Records that are older than this are not written any more.
    static constexpr u64 horizon = 2 * second;
    static constexpr u64 burst = 20, refill_period = 3 * second;

    // Saves a CPU's trace since a time, and returns when what it saved begins.
    using Snapshot = std::function<std::optional<u64>(u32 cpu, u64 time)>;

    FlightRecorder(u64 threshold, Snapshot snapshot, Losses& losses);

    void add(const Event& event);
    void add(const GuestState& state);
    void on_exit(const Exit& exit);
    // Looks for exits that are slow already, and saves all that was caught. Returns whether it
    // wrote.
    bool tick(u64 now, ExitTracker& tracker, RecordingWriter& output);
    // Writes the counts since the last call.
    void write_period(u64 now, RecordingWriter& output);

    [[nodiscard]] u64 caught() const { return caught_; }

private:
    struct Cpu {
        std::deque<Event> events;  // not written yet
        std::deque<GuestState> states;
        std::optional<Event> running;  // says which task ran just before `events`

        void forget_oldest();
    };

    bool admit(const Exit& exit);
    void save_window(u32 number, u64 from, u64 now, RecordingWriter& output);

    u64 threshold_;
    Snapshot snapshot_;
    Losses& losses_;
    std::map<u32, Cpu> cpus_;
    size_t events_kept_ = 0;
    Rows rows_;
    u64 period_begin_ = 0;

    std::vector<Exit> pending_;
    std::set<u32> open_;  // threads whose exit was caught unfinished
    u64 tokens_ = burst, refilled_ = 0, worst_in_burst_ = 0, caught_ = 0;
};

}  // namespace kvmpt
