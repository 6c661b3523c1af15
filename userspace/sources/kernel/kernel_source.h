// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <functional>

#include "model/io_sample.h"
#include "sources/kernel/clock_map.h"
#include "sources/kernel/stack_buffer.h"
#include "timeline/timeline.h"

namespace kvmpt {

// Puts what the probes tell on the recording's timeline, in bounded memory.
class KernelSource : private Probes::Listener {
public:
    struct Clock {
        std::function<u64()> now;
        // What to add to CLOCK_MONOTONIC to get it, and by how much that may be wrong.
        std::function<std::pair<u64, u64>()> offset;
    };

    KernelSource(Probes& probes, Clock clock);

    void correct_clock();
    // The probes' rings are read once, so the first call after a pause says how far back to go.
    void read_events(u64 since);
    void read_stacks() { probes_.read_stacks(*this); }
    // Returns when it was taken.
    u64 snapshot(u32 pid);
    void add_failure(u32 pid, const FailedRequest& failure);
    // Of processes that were seen to hold what others wait on, since the last call.
    std::set<u32> take_holders() { return std::exchange(holders_, {}); }
    // These two forget all but what is of these processes.
    void forget_before(u64 time, const std::set<u32>& kept_pids);
    void pause(const std::set<u32>& kept_pids);

    Probes& probes() { return probes_; }
    // It has no stacks and no names; those are looked up for an excerpt.
    [[nodiscard]] const Timeline& timeline() const { return timeline_; }
    [[nodiscard]] const StackBuffer& stacks() const { return stacks_; }
    // When any of its threads was last seen throttled; 0 if none was.
    [[nodiscard]] u64 last_throttling(u32 pid) const { return find_or_empty(throttlings_, pid); }

private:
    void on_event(const probe_event& event) override { arrivals_.push_back(event); }
    void on_loss(u64 until) override { set_known_since(clock_map_.to_recording(until)); }
    void on_running(u16 cpu, const probe_cpu& running) override {
        running_.emplace_back(cpu, running);
    }
    void on_stack(RawStack stack) override;
    void on_cgroup(const probe_cgroup& cgroup) override;
    void on_sighting(const Resource& of, Sighting sighting) override;

    void take(probe_event event);
    void take(u16 cpu, const probe_cpu& running);
    void add(u32 tid, u32 pid, const ThreadEvent& event);
    Timeline::Thread& thread_of(u32 tid);
    CpuHistory& history_of(u16 cpu);
    void add_switch(const probe_event& event);
    void add_wake_up(const probe_event& event);
    void add_signal(const probe_event& event);
    void add_sighting(const Resource& of, Sighting sighting);
    void add_weight(const probe_event& event);
    void add_page_event(const probe_event& event);
    void set_known_since(u64 time);
    void forget_events_before(u64 time, const std::set<u32>& kept_pids);
    void trim();

    Probes& probes_;
    Clock clock_;
    ClockMap clock_map_;
    Timeline timeline_;
    StackBuffer stacks_;
    // Of the present reading.
    std::vector<probe_event> arrivals_;
    std::vector<std::pair<u16, probe_cpu>> running_;
    std::optional<u64> reading_since_;
    // What a pause has discarded cannot be read from the rings again.
    u64 read_until_ = 0, discarded_until_ = 0;
    size_t entries_ = 0;                              // about as many as the timeline has
    std::unordered_map<u32, u64> throttlings_;        // by pid
    std::map<u64, std::set<Resource>> page_waiters_;  // by the page's key
    std::set<u32> holders_;
};

}  // namespace kvmpt
