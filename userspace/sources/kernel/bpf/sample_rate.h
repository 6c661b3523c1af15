// SPDX-License-Identifier: GPL-2.0
// Which of a CPU's timer interrupts take a sample.
#pragma once

#include <linux/types.h>

#define PROBE_TICK 4000000ULL

struct probe_sample_rate {
    __u64 last, last_of_other;
    __u32 tid;  // of `last`
};

// The timer that wakes a thread interrupts another, which would get all the samples of a loop that
// sleeps. So other threads than the last one sampled get one extra sample a tick at most.
static __always_inline bool is_sample_due(struct probe_sample_rate* rate, __u32 tid, __u64 now,
                                          __u64 period) {
    if (now - rate->last >= period) {
        rate->last = now;
        rate->tid = tid;
        return true;
    }
    const __u64 since_other = now - rate->last_of_other;
    if (tid == rate->tid || since_other < period || since_other < PROBE_TICK) return false;
    rate->last_of_other = now;
    return true;
}
