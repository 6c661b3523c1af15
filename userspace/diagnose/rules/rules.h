// SPDX-License-Identifier: GPL-2.0
#pragma once
// A rule looks at one hop, and may blame some or all of its time on a cause.

#include "diagnose/diagnose.h"

namespace kvmpt {

class Trail;

// One function that most of one thread's many hops are in.
struct SharedCaller {
    const std::vector<Hop>* hops = nullptr;
    std::string function;
};

namespace rules {

using Rule = void(Trail&);
Rule slow_io, real_time_throttling, neighbour, auto_converge, pause, memory_limit, full_backend,
    storm, own_code, sleep, thread_state, blocker, waker_of_io, silent_peer, unseen_peer, softirq,
    shared_caller;

// Each gets the time that those before it leave. The rest goes to the hops behind, or is unknown.
inline constexpr std::array in_order{shared_caller, softirq,       real_time_throttling,
                                     neighbour,     auto_converge, pause,
                                     memory_limit,  blocker,       silent_peer,
                                     unseen_peer,   slow_io,       waker_of_io,
                                     full_backend,  storm,         own_code,
                                     sleep,         thread_state};

// `on_top` is the device that was asked, if that is another.
Cause cause_of_disk(const std::string& name, const std::string& on_top = "");
// Nothing for a blocker that leads on to a thread.
std::optional<Cause> cause_of(const Blocker& blocker, const Diagnosis& diagnosis);
// Among `hops`, or behind them. It is looked for only where no cause has half of the stall.
SharedCaller find_shared_caller(const std::vector<Hop>& hops, const Diagnosis& diagnosis);

}  // namespace rules

// The way from the vCPU to the hop that the rules look at.
class Trail {
public:
    // Of the ways to one cause, the longest that shows where the thread was is the one to tell.
    enum class Way : u8 { shows_where, lacks_stack, ends_at_waiter };

    Trail(const Diagnosis& of, SharedCaller caller)
        : diagnosis(of), evidence(of.evidence), shared(std::move(caller)) {}

    std::vector<Cause> walk();

    [[nodiscard]] const Hop& hop() const { return *path_.back(); }
    [[nodiscard]] const Hop& first_hop() const { return *path_.front(); }
    [[nodiscard]] bool is_vcpus_own() const { return path_.size() == 1; }
    // Null for the first.
    [[nodiscard]] const Hop* waiter() const { return is_vcpus_own() ? nullptr : path_.rbegin()[1]; }
    // The hop that waited for this one, if that was for its CPU.
    [[nodiscard]] const Hop* waiter_for_cpu() const;
    [[nodiscard]] bool shows(Trait trait) const { return evidence.shows(hop(), trait); }
    [[nodiscard]] u32 pid_of(const Hop& one) const { return evidence.chain->task(one.tid).pid; }
    void blame(Cause cause, u64 time = forever, Way way = Way::shows_where);

    const Diagnosis& diagnosis;
    const Evidence& evidence;
    const SharedCaller shared;

private:
    void visit(const Hop& next);

    std::vector<const Hop*> path_;
    u64 unblamed_ = 0;  // of the last hop
    std::vector<Cause> causes_;
    std::vector<u64> longest_ways_;  // for each of them
};

}  // namespace kvmpt
