// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <array>

#include "detect/open_exit.h"
#include "detect/page_waits.h"
#include "timeline/cpu_history.h"

namespace kvmpt {

// Pairs the events of all threads, which must come in time order, into exits and stalls.
class ExitTracker {
public:
    using TakeExit = std::function<void(const Exit&)>;
    using Take = PageWaits::Take;
    // Whether the scheduler has the thread on a run queue right now.
    using IsRunnable = std::function<bool(u32 tid)>;

    // As EventSource::switches(), for a source whose events lack those of other threads.
    using Switches = std::function<std::vector<ContextSwitch>(u32 cpu, Interval when, u64 most)>;

    // The first two get every exit, or every stall, once, when it ends. Any may be empty.
    explicit ExitTracker(TakeExit on_exit, Take on_stall = {}, Switches switches = {});

    // What is slower may be caught while it is open, and so must keep its beginning.
    void set_threshold(u64 threshold) { page_waits_.set_threshold(threshold); }
    void add(const Event& event);
    // Shows the stalls that are under way and have kept their guest waiting for over `latency`.
    // One that turns out to be a halt is shown once more. All events up to `now` must have been
    // added.
    void visit_open(u64 now, u64 latency, const Take& visit, const IsRunnable& is_runnable = {});
    void finish(u64 now);
    // Whether it has had this stall, or anything later of its vCPU.
    [[nodiscard]] bool has_reached(const Stall& stall) const;

private:
    // Untraced: the thread has left its CPU since its entry, and kvm_exit is still to come.
    // Found: its kvm_exit came before the recorder did.
    enum State : u8 { unknown, in_guest, in_untraced_exit, in_found_exit, in_exit };
    struct Thread {
        State state = unknown;
        Event entry;  // the last
        u64 vcpu_key = forever;
        u64 runnable_in_sleep = 0;  // the start of the last sleep in which it was found runnable
        u64 shown_exit = 0;         // the start of the stall that was last shown
        OpenExit exit;

        [[nodiscard]] bool is_in_exit() const { return state >= in_untraced_exit; }
    };

    Thread* find_thread(u32 tid);
    [[nodiscard]] const Thread* thread_of_vcpu(u32 vm, u16 vcpu) const;
    [[nodiscard]] bool is_overtaken(const Thread& thread, const Event& event) const;
    void on_entry(Thread& thread, const Event& event);
    void on_exit(Thread& thread, const Event& event);
    static void begin_untraced_exit(Thread& thread, const Event& switch_out);
    static void begin_found_exit(Thread& thread, const Event& found);
    void on_gap(const Event& event);
    void note_switch(const Event& switch_in);
    void end_exit(Thread& thread, u64 time, Exit::Ending ending, bool is_tallied = false);
    bool settle_open_exit(u32 tid, Thread& thread, u64 now, u64 latency,
                          const IsRunnable& is_runnable);
    static void look_for_early_wake(u32 tid, Thread& thread, const IsRunnable& is_runnable);
    [[nodiscard]] Party longest_on(u16 cpu, u64 begin, u64 end) const;

    TakeExit on_exit_;
    Switches switches_;
    bool wants_stalls_;
    PageWaits page_waits_;
    std::unordered_map<u32, Thread> threads_;
    // Into threads_, whose look-up would be the costliest part of an event.
    std::array<std::pair<u32, Thread*>, 256> recent_threads_{};
    std::unordered_map<u64, u32> vcpu_threads_;
    std::unordered_map<u16, CpuHistory> cpus_;
    Exit settled_;
};

}  // namespace kvmpt
