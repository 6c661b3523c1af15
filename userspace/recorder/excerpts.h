// SPDX-License-Identifier: GPL-2.0
#pragma once
// Cuts what a stall reaches out of the live timeline, in a form that is fit for a file.

#include <deque>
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
};

// Empty if the scope covers none of the stall. A stall with too many events gets the longest part
// of its time that fits, or the last part if it has not ended.
std::optional<RawExcerpt> cut_excerpt(const Stall& stall, Scope scope, KernelSource& source);

struct UnwoundExcerpt {
    Excerpt excerpt;
    std::vector<perfdata::CodeMapping> files;  // for the timeline's own list
};

// Unwinding opens other processes' files, whose disk may be what has stalled. So each excerpt gets
// a thread, unless `launch` defers the work to take().
class Unwinders {
public:
    explicit Unwinders(std::launch launch) : launch_(launch) {}

    void add(RawExcerpt raw, KernelSource& source, ProcessTable& processes);
    // Those that are done within `patience`; each thread's in order.
    std::vector<UnwoundExcerpt> take(u64 patience);

private:
    std::launch launch_;
    std::deque<std::pair<u32, std::future<UnwoundExcerpt>>> jobs_;  // with the stall's thread
};

}  // namespace kvmpt
