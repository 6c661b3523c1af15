// SPDX-License-Identifier: GPL-2.0
#pragma once
// Cuts what a stall reaches out of the live timeline, in a form that is fit for a file.

#include <deque>
#include <functional>
#include <future>

#include "model/stall.h"
#include "sources/kernel/kernel_source.h"
#include "sources/process_table.h"

namespace kvmpt {

// Of the events of threads, CPUs and other resources in one excerpt, and of its stacks.
constexpr size_t most_excerpt_events = 20'000, most_excerpt_stacks = 4096;

struct RawExcerpt {
    Excerpt excerpt;
    std::vector<SharedStack> stacks;  // its stack events point into these
    // Whose trace is worth saving, and when they ran.
    std::set<u32> culprit_pids;
    std::vector<Hop::Run> culprit_runs;
    std::vector<u32> notes;  // of each scope's case
};

struct WantedExcerpt {
    const Stall& stall;
    Scope scope;
};

// Stalls that reach the same thread or CPU share an excerpt, as far as they fit. One whose scope
// covers none of it is in none. One with too many events gets the longest part of its time that
// fits, or the last part if it has not ended.
std::vector<RawExcerpt> cut_excerpts(std::span<const WantedExcerpt> wanted, KernelSource& source);

struct UnwoundExcerpt {
    Excerpt excerpt;
    std::vector<perfdata::CodeMapping> files;  // for the timeline's own list
    std::vector<u32> notes;                    // of each scope's case, when it was cut
    u64 file = 0;  // the last one that it was written to; only the polling thread uses it
};

// Unwinding opens other processes' files, whose disk may be what has stalled. So each excerpt gets
// a thread, unless `launch` defers the work to take().
class Unwinders {
public:
    explicit Unwinders(std::launch launch) : launch_(launch) {}

    void add(RawExcerpt raw, KernelSource& source, ProcessTable& processes);
    // Those that are done within `patience`; each thread's in order.
    std::vector<UnwoundExcerpt> take(u64 patience);
    // How many more it can take.
    [[nodiscard]] size_t room() const { return most_jobs - std::min(most_jobs, jobs_.size()); }
    [[nodiscard]] bool is_busy() const { return !jobs_.empty(); }

private:
    static constexpr size_t most_jobs = 64;

    struct Job {
        std::set<u32> tids;  // of its stalls
        std::function<UnwoundExcerpt()> work;
        std::future<UnwoundExcerpt> result;  // once it has begun
        u64 began = 0;
    };

    void start_jobs();

    std::launch launch_;
    std::deque<Job> jobs_;
};

}  // namespace kvmpt
