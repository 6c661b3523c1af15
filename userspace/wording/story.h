// SPDX-License-Identifier: GPL-2.0
// A diagnosis's root cause and chain, in words.
#pragma once

#include "diagnose/causes.h"
#include "diagnose/diagnose.h"
#include "model/catch.h"

namespace kvmpt {

struct CauseWords {
    Cause::Kind kind;
    const char* key;   // in JSON and the metrics; empty where the vCPU's own time gives it
    const char* text;  // to follow a share; story.cpp fills in the names
    const char* advice;
    const char* text_once_ended = nullptr;  // only for what an unfinished stall waits on
};

const CauseWords& words_for(Cause::Kind kind);

struct Story {
    struct Line {
        const Hop* hop = nullptr;
        size_t depth = 0;
        std::string text;  // like "hog (tid 12) ran"
        std::string function;
        SourceLines source;  // in that function
    };

    const char* key = "";  // the root cause's kind, for JSON
    std::string text;      // to follow a share
    double share = 0;
    std::string function;
    std::string advice;
    std::vector<Line> chain;
    std::vector<Line> threads;  // where each stands, if the stall has not ended
};

Story story_of(const Diagnosis& diagnosis);
// In brief, for the index, the metrics and incidents.
Catch catch_of(const Diagnosis& diagnosis);

// The words for the threads, limits and hops of a chain.
// Like "vCPU 0", "the VMM's main thread (tid 12)" or "hog (tid 13)".
std::string thread_name(const Diagnosis& diagnosis, u32 tid);
// The hop's thread, or the softirq that stands in its place.
std::string doer_text(const Diagnosis& diagnosis, const Hop& hop);
// Like "real-time priority 1"; empty for an ordinary one.
std::string priority_text(const Diagnosis& diagnosis, u32 tid);
// Like "cgroup /web1 (cpu.max 1000 100000)".
std::string limit_text(const Limit& limit);
// Like "SIGSTOP from bash (tid 14)".
std::string signal_text(const Diagnosis& diagnosis, const Hop& stop);
std::string lock_name(const Diagnosis& diagnosis, const Hop& waiter);
// Null if that process has none.
const Vm* vm_of(const Diagnosis& diagnosis, u32 pid);
// Where the thread was; empty if that is not known.
std::string function_of(const Diagnosis& diagnosis, const Hop& hop);
// Like "hog (tid 13) ran in main".
std::string hop_text(const Diagnosis& diagnosis, const Hop& hop);

}  // namespace kvmpt
