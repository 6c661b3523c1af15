// SPDX-License-Identifier: GPL-2.0
// Tells a BPF program in which context it runs.
#pragma once

#include "kernel.h"

// Any hard interrupt may set it, and all write the same value.
bool has_wide_preempt_count;

static __always_inline __u32 preempt_count(void) {
    if (&__preempt_count) return *(const int*)bpf_this_cpu_ptr(&__preempt_count);
    if (!&pcpu_hot) return 0;
    return ((const struct pcpu_hot*)bpf_this_cpu_ptr(&pcpu_hot))->preempt_count;
}

// Newer kernels count hard interrupts from bit 24, and use the bits below for something else.
// No type says which, but any interrupt shows it.
static __always_inline bool in_hard_interrupt(void) {
    const __u32 count = preempt_count();
    if (!has_wide_preempt_count && (count & 0x0f000000)) has_wide_preempt_count = true;
    return count & (has_wide_preempt_count ? 0x7f000000 : 0x00ff0000);
}

static __always_inline bool in_interrupt(void) {
    const __u32 serving_softirq = 0x100;
    return in_hard_interrupt() || (preempt_count() & serving_softirq);
}
