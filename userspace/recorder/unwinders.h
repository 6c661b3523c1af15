// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <deque>
#include <future>

#include "recorder/excerpts.h"
#include "sources/process_table.h"

namespace kvmpt {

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
