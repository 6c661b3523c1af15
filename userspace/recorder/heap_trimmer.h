// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <malloc.h>
#include <sys/prctl.h>

#include "base/periodic.h"
#include "base/worker.h"
#include "recorder/sink.h"

namespace kvmpt {

// Gives freed memory back to the kernel. Left to itself, glibc lets each thread's heap keep the
// most that it ever held, so a recorder that runs for months would grow with each bad day.
class HeapTrimmer : public Sink {
public:
    // Children inherit the last setting, so a VMM to record must be forked before this.
    HeapTrimmer() {
        // Until they are set, both limits rise with the largest block that has been freed.
        mallopt(M_MMAP_THRESHOLD, 256 * kib);
        mallopt(M_TRIM_THRESHOLD, 256 * kib);
        // A thread's heap shrinks only when a free() joins its end, which fast bins prevent.
        mallopt(M_MXFAST, 0);
        // Or khugepaged would fill in what was given back.
        prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    }

    void tick(u64 now, const OpenStalls&) override {
        if (timer_.fire(now) && !worker_.backlog()) worker_.post([] { malloc_trim(0); });
    }

private:
    Periodic timer_{5 * second};
    Worker worker_;  // trimming waits for each heap's lock, which a starved thread may hold
};

}  // namespace kvmpt
