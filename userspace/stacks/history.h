// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "base/interval.h"
#include "model/chain.h"
#include "sources/kernel/bpf/records.h"

namespace kvmpt {

// What each thread and each CPU did, from the probes' events. Times are CLOCK_MONOTONIC.
class History {
public:
    struct Waker {
        u8 source = PROBE_BY_TASK;
        u32 tid = 0, detail = 0;
    };
    // A thread's time in one state.
    struct Span {
        Interval when;
        u8 state = PROBE_UNKNOWN;
        u16 cpu = 0, switches = 0;
        probe_standing standing{};
        bool was_just_woken = false;
        std::optional<Waker> waker;  // of a sleep that has ended, be it after `when`

        [[nodiscard]] bool is_ready() const {
            return state == PROBE_READY || state == PROBE_THROTTLED;
        }
        // Whoever has the CPU then gave it up at once, and is not to blame for that time.
        [[nodiscard]] bool is_cost_of_waking() const {
            return state == PROBE_READY && was_just_woken;
        }
        [[nodiscard]] bool is_asleep() const { return state >= PROBE_ASLEEP; }
    };
    struct Turn {
        Interval when;
        std::optional<u32> tid;  // empty where events are missing
    };
    // One of the rarer events, which are kept whole.
    using Events = std::vector<probe_event>;

    // Events may come a little out of order.
    void add(const probe_event& event);
    // For a CPU that may have had no switch for long.
    void note_running(u16 cpu, const probe_cpu& running);
    // Events before this time may be missing.
    void set_known_since(u64 time) { known_since_ = std::max(known_since_, time); }
    // Forgets what no later time needs, but of these processes.
    void forget_before(u64 time, const std::vector<u32>& kept_pids);
    // Forgets all but the threads of these processes.
    void keep_only(const std::vector<u32>& pids);

    // Each covers `when` with no hole.
    [[nodiscard]] std::vector<Span> spans(u32 tid, Interval when) const;
    [[nodiscard]] std::vector<Turn> turns(u16 cpu, Interval when) const;
    // When a lock is next given up, from `time` on, and by whom.
    [[nodiscard]] std::optional<std::pair<u64, u32>> next_release(u32 pid, u64 lock,
                                                                  u64 time) const;
    // When any of its threads was last seen throttled; 0 if none was.
    [[nodiscard]] u64 last_throttling(u32 pid) const;
    [[nodiscard]] const Events& signals() const { return signals_; }
    [[nodiscard]] const Events& page_events() const { return page_events_; }
    [[nodiscard]] std::span<const probe_event> long_handlers(u32 tid) const;
    [[nodiscard]] Chain::Task task(u32 tid) const;
    [[nodiscard]] std::vector<u32> threads_of(u32 pid) const;

private:
    struct Moment {
        enum class Kind : u8 { came, left, woken, moved, seen };

        u64 time = 0;
        probe_standing standing{};
        Waker waker;
        u16 cpu = 0, switches = 0;
        Kind kind{};
        u8 state = PROBE_UNKNOWN;

        [[nodiscard]] bool is_switch() const { return kind == Kind::came || kind == Kind::left; }
    };
    struct Thread {
        Chain::Task task;
        std::vector<Moment> moments;
        Events long_handlers;
        u64 trimmed_until = 0;
    };
    struct Switch {
        u64 time;
        u32 from, to;
        bool is_throttling;  // of the one that left
    };
    struct Release {
        u64 time;
        u32 tid;
    };
    struct Cpu {
        std::vector<Switch> switches;
        std::optional<u32> running;
        u64 trimmed_until = 0;
    };
    class Walk;

    void add_moment(u32 tid, u32 pid, const Moment& moment);
    void add_switch(const probe_event& event);
    void add_wake(const probe_event& event);
    void trim();
    // The first on that CPU within `when`, or else its end.
    [[nodiscard]] u64 first_throttling(u16 cpu, Interval when) const;

    std::unordered_map<u32, Thread> threads_;
    std::unordered_map<u16, Cpu> cpus_;
    std::map<std::pair<u32, u64>, std::vector<Release>> releases_;  // by pid and lock
    std::unordered_map<u32, u64> throttlings_;                      // by pid
    Events signals_, page_events_;
    u64 known_since_ = 0;
    size_t entries_ = 0;
};

}  // namespace kvmpt
