// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <deque>
#include <functional>
#include <unordered_map>

#include "model/exit.h"

namespace kvmpt {

// Pairs events, which must come in time order, into exits, and splits each exit's time.
class ExitTracker {
public:
    using Sink = std::function<void(const Exit&)>;

    // `on_exit` gets every exit once, when it ends.
    explicit ExitTracker(Sink on_exit) : on_exit_(std::move(on_exit)) {}

    void add(const Event& event);
    // Shows the exits that are under way and have kept their guest waiting for over `latency`.
    void visit_open(u64 now, u64 latency, const Sink& visit);
    void finish(u64 now);

private:
    struct Halt {
        u64 begin = 0, end = forever;
    };
    struct Thread {
        bool in_exit = false, in_vmm = false, halted_in_vmm = false;
        u64 last_entry = 0, vcpu_key = forever;
        u64 halt_could_begin = 0;
        // Its stretches ignore halts, whose bounds are known only later. The last one is open.
        Exit exit;
        std::vector<Halt> halts;
        TimeSplit dropped;  // of stretches that no longer fit
    };
    struct Turn {
        u64 since;
        u32 tid;
    };

    void on_entry(Thread& thread, const Event& event);
    void begin_exit(Thread& thread, const Event& event);
    void advance(Thread& thread, const Event& event);
    void end_exit(Thread& thread, u64 time, Exit::Ending ending);
    static void change(Thread& thread, const Event& event, Phase phase);
    static void settle(const Thread& thread, u64 end, Exit& into);
    [[nodiscard]] u32 longest_on(u16 cpu, u64 begin, u64 end) const;

    Sink on_exit_;
    std::unordered_map<u32, Thread> threads_;
    std::unordered_map<u64, u32> vcpu_threads_;
    std::unordered_map<u16, std::deque<Turn>> turns_;  // who ran on each CPU lately
    Exit settled_;
};

}  // namespace kvmpt
