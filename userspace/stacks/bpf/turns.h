// SPDX-License-Identifier: GPL-2.0
// Which of a CPU's timer interrupts take a sample.
#pragma once

#include <linux/types.h>

#define PROBE_TICK 4000000ULL

struct probe_turns {
    __u64 last, last_of_other;
    __u32 tid;  // of `last`
};

// The timer that wakes a thread interrupts another, which would get all the samples of a loop that
// sleeps. So other threads than the last one sampled have a turn of their own, once a tick at most.
static __always_inline bool take_turn(struct probe_turns* turns, __u32 tid, __u64 now,
                                      __u64 period) {
    if (now - turns->last >= period) {
        turns->last = now;
        turns->tid = tid;
        return true;
    }
    const __u64 since_other = now - turns->last_of_other;
    if (tid == turns->tid || since_other < period || since_other < PROBE_TICK) return false;
    turns->last_of_other = now;
    return true;
}
