// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "base/periodic.h"
#include "recorder/cases.h"
#include "sources/kernel/kernel_source.h"

namespace kvmpt {

// What to ask the probes of a stall that is under way. Nothing if it has not slept.
std::vector<Question> questions_about(const Stall& stall);

// Decides when stacks and snapshots are taken, and how much of the timeline is read and kept.
class Sampler {
public:
    // How long an exit lasts before it is suspected: early enough for stacks of most of a stall.
    static u64 sample_after(u64 threshold) { return std::min(threshold / 4, 50 * millisecond); }

    Sampler(KernelSource& source, u64 threshold, std::set<u32> tickless_cpus);

    void start(u64 now) { started_ = now; }
    // Brings the timeline up to date for an excerpt of this case.
    Scope prepare_excerpt(const Case& one, u64 now);
    // Call it before long work, during which no new stall is seen. The probes sample meanwhile.
    void cover_long_work();
    // Call it at each poll, after the cases' actions.
    void tick(u64 now, const Cases& cases);

    KernelSource& source() { return source_; }

private:
    void sample(u64 period);
    std::vector<const Case*> choose(const Cases& cases, u64 now);
    bool attend(const IoWait& wait, u64 now);
    bool attend(const Stall& stall, u64 now);
    void inspect(const std::vector<const Case*>& chosen, u64 now);
    u64 snapshot_time_for(const Stall& stall);

    KernelSource& source_;
    u64 sample_after_, shortest_period_;
    std::set<u32> tickless_cpus_;
    // A stall that began later may not have been reported yet. The recorder can be held up for
    // seconds at any point, so what it keeps is reckoned from here and never from the present.
    u64 heard_until_ = 0, last_poll_ = 0;
    u64 started_ = 0, inspected_at_ = 0;
    // How much longer exits may be sampled that are not caught in the end.
    u64 full_budget_, budget_;
    bool is_sampling_ = false, has_suspects_ = false, was_at_long_work_ = false;
    std::map<u32, u64> snapshots_;  // by pid: when its threads' stacks were last taken
    Periodic clock_timer_{100 * millisecond}, forget_timer_{1 * second};
};

}  // namespace kvmpt
