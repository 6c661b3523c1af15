// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <deque>
#include <future>

#include "base/periodic.h"
#include "model/exit.h"
#include "sources/kernel/probes.h"
#include "sources/process_table.h"
#include "stacks/unwinding.h"

namespace kvmpt {

// Watches the host while an exit is slow, and makes the chain of each stall that is caught.
// Unwinding reads files, and so runs on other threads.
class Investigator {
public:
    using Clock = std::function<u64()>;  // gives the present on the stalls' clock

    // How long an exit lasts before it is watched.
    static u64 watch_after(u64 threshold) { return std::min(threshold / 4, 50 * millisecond); }

    Investigator(Probes& probes, u64 threshold, ProcessTable& processes, Clock clock);

    void on_vcpu_thread(u32 tid, bool is_alive) { probes_.set_vcpu(tid, is_alive); }
    // A stall that was caught. One that has not ended gets a chain now and then until it does.
    // This corrects whom its waits for a CPU were behind. Returns whether a new chain is to come.
    bool investigate(Stall& stall);
    // Call it before long work, during which no new stall is seen. The probes watch meanwhile.
    void keep_watch();
    // Call it at each poll, after investigate(), with all that is older than watch_after().
    void watch(std::span<const Stall> open);

    // Where and when the threads that stalls waited for have run, since the last call.
    std::vector<Hop::Run> take_culprits_runs() { return std::exchange(culprits_runs_, {}); }
    // With `waits`, each stall so far has one.
    std::vector<UnwoundChain> take_chains(bool waits);

private:
    struct Watch {
        Stall stall;
        u64 began = 0, next_chain = forever;
        u64 closed_at = 0;  // when its stall left the open ones
        bool is_open = false, has_chain = false, has_expired = false;
        u64 looked_at = 0;          // when its process's stacks were last taken
        size_t threads_listed = 0;  // in its last chain

        [[nodiscard]] bool was_caught() const { return next_chain != forever; }
        [[nodiscard]] bool is_of(const Stall& other) const {
            return stall.tid == other.tid && stall.begin == other.begin;
        }
    };

    [[nodiscard]] u64 shortest_sample_period() const {
        return std::max(millisecond, watch_after_ / 4);
    }
    void set_clocks();
    Watch& watch_of(const Stall& stall);
    [[nodiscard]] Question question_of(const Stall& stall, u64 since, u64 until) const;
    void read_history(u64 since);
    void look_at_process(Watch& watch);
    void update_watches(std::span<const Stall> open);
    void close_watches();
    void spend_patience();
    void attend(Watch& watch);
    bool make_chain(Watch& watch, const Stall& stall, u64 until);
    void clear_bystanders(Stall& stall) const;
    [[nodiscard]] std::vector<u32> expired_pids() const;
    void rest();

    Probes& probes_;
    u64 watch_after_;
    ProcessTable& processes_;
    Clock clock_;
    std::set<u32> tickless_cpus_;
    // The probes use CLOCK_MONOTONIC, and so do all times here but those of a Stall.
    u64 now_ = 0, stall_clock_offset_ = 0;
    History history_;
    Captures captures_;
    u64 history_since_ = forever;  // it has all from then on
    // A stall that began later may not have been reported yet. The recorder can be held up for
    // seconds at any point, so what it keeps is reckoned from here and never from the present.
    u64 heard_until_ = 0;
    // How much longer exits may be watched that are not caught in the end.
    u64 most_patience_, patience_, last_poll_ = 0;
    bool has_looked_away_ = false, are_probes_watching_ = false;
    Periodic tidy_timer_{1 * second};
    std::deque<Watch> watches_;
    std::vector<Hop::Run> culprits_runs_;
    // With the stall's thread.
    std::deque<std::pair<u32, std::future<UnwoundChain>>> chains_;
};

}  // namespace kvmpt
