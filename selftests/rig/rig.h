/* SPDX-License-Identifier: GPL-2.0 */
/* How a program on the emulated host talks to the PT model: through a CPUID leaf of its own. */
#ifndef KVMPT_RIG_H
#define KVMPT_RIG_H

#include <stdbool.h>
#include <stdint.h>

#define RIG_LEAF 0x4b565054U
#define RIG_SIGNATURE 0x6c65646f6d5450ULL
#define RIG_ALL_CPUS 0xffffU

enum rig_request {
    // Counters. The argument is a CPU or RIG_ALL_CPUS.
    RIG_ENTRIES,
    RIG_TRACED_ENTRIES,  // VM entries made with TraceEn set: the ground truth for leaks
    RIG_TRACED_INSTRUCTIONS,
    RIG_UNTRACED_KERNEL_INSTRUCTIONS,  // host code run with TraceEn clear
    RIG_UNTRACED_USER_INSTRUCTIONS,
    RIG_PMIS,
    RIG_MSR_READS,
    RIG_MSR_WRITES,
    RIG_BYTES,
    RIG_OVERFLOWS,
    RIG_BUFFER_STOPS,
    RIG_BAD_CONFIGS,  // tracing enabled with a feature that the CPU lacks
    RIG_SWEEPS,       // times that a sweep has covered its whole function
    RIG_SINGLE_RANGE_BYTES,
    RIG_COUNTERS,

    // Settings. 0 turns each off.
    RIG_SET_SKID,             // instructions from a full ToPA region to its PMI
    RIG_SET_SWEEP,            // a function whose Nth call gets a PMI after N instructions
    RIG_SET_OVERFLOW_PERIOD,  // blocks of code between internal buffer overflows
    RIG_SET_BRANCH_LOG,       // logs each traced branch as "CPU FROM TO"
    RIG_SET_CALL_LOG,         // logs as call_log.h says, to "calls" where scripts/vm was run
    RIG_SET_PMI_PERIOD,       // traced blocks of code between extra PMIs
    RIG_SET_PLAIN_CPUS,       // a mask of CPUs that lack CYC, as on a hybrid part
    RIG_SET_INTEL_VENDOR,     // user code sees "GenuineIntel", which stock perf record needs
};

static inline uint64_t rig_ask(enum rig_request request, uint64_t argument, bool* answered) {
    uint64_t a = RIG_LEAF, b = 0, c = request, d = argument;

    __asm__ volatile("cpuid" : "+a"(a), "+b"(b), "+c"(c), "+d"(d));
    *answered = b == RIG_SIGNATURE;
    return d;
}

static inline bool rig_present(void) {
    bool answered = false;

    rig_ask(RIG_ENTRIES, 0, &answered);
    return answered;
}

static inline uint64_t rig(enum rig_request request, uint64_t argument) {
    bool answered = false;

    return rig_ask(request, argument, &answered);
}

static inline uint64_t rig_total(enum rig_request counter) { return rig(counter, RIG_ALL_CPUS); }

#endif
