// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <memory>
#include <unordered_map>

#include "model/chain.h"
#include "timeline/cpu_history.h"
#include "timeline/events.h"

namespace kvmpt {

// A thread's time in one state.
struct Span {
    Interval when;
    ThreadState state{};
    u16 cpu = 0, switches = 0;
    CallSite site;
    Resource on;
    Resource ended_by;             // of a sleep that has ended, be it after `when`
    u32 holder = 0;                // of its lock, at the last snapshot
    bool was_disk_prompt = false;  // the one that ended it had its request only for a moment
    // Whoever had the CPU gave it up at once, and is not to blame for this wait.
    bool is_cost_of_waking = false;

    [[nodiscard]] bool is_ready() const {
        return state == ThreadState::ready || state == ThreadState::throttled;
    }
    [[nodiscard]] bool is_asleep() const { return state >= ThreadState::asleep; }
};

// What threads did, and who had each resource. Each list is in order, on the recording's clock.
struct Timeline {
    struct Thread {
        Task task;
        std::vector<ThreadEvent> events;
        std::vector<LongInterrupt> interrupts;
        std::vector<StackEvent> stacks;
        u64 known_since = 0;
        std::vector<CpuWeight> weights;
        Resource swapped_by;  // among the limits
    };

    std::unordered_map<u32, Thread> threads;
    std::unordered_map<u16, CpuHistory> cpus;
    std::map<Resource, std::vector<ResourceEvent>> resources;
    // Of threads, each with its pid; of files; of processes; and of a process's pages, with no
    // token.
    std::map<Resource, std::vector<Sighting>> sightings;
    std::map<Resource, std::string> names;
    std::map<Resource, Limit> limits;
    std::vector<Stack> stacks;
    std::vector<CodeFile> files;
    u64 known_since = 0;  // earlier events may be missing

    // Each of these two covers `when` with no hole. A lock or a page is held up to its next
    // release.
    [[nodiscard]] std::vector<Span> spans(u32 tid, Interval when) const;
    [[nodiscard]] std::vector<Hold> holders(const Resource& resource, Interval when) const;
    // The events that spans() needs.
    [[nodiscard]] std::span<const ThreadEvent> events_around(u32 tid, Interval when) const;

    [[nodiscard]] const Thread& thread(u32 tid) const { return find_or_empty(threads, tid); }
    [[nodiscard]] std::vector<u32> threads_of(u32 pid) const;
};

// Which stall a catch's events are of, and how they were taken.
struct Scope {
    u32 tid = 0;
    u64 begin = 0;
    Interval covered;        // the events may be of a part of the stall only
    u64 snapshot_time = 0;   // of the VMM's threads, if the stall had not ended
    u64 unsampled_lead = 0;  // how long a thread may run before its first sample
    u32 recorder_pid = 0;
};

// The part of the timeline that a stall reaches. A catch stores one, or several as its stall grows.
// Stalls that reach the same threads at the same time share one.
struct Excerpt {
    std::vector<Scope> scopes;  // never empty
    Timeline timeline;

    // It covers nothing of any other stall.
    [[nodiscard]] Scope scope_of(u32 tid, u64 begin) const {
        for (const Scope& scope : scopes)
            if (scope.tid == tid && scope.begin == begin) return scope;
        return {};
    }
};

// All that is stored of a catch, beside the stall itself.
struct CatchEvents {
    std::vector<std::shared_ptr<const Excerpt>> excerpts;  // the oldest first
    std::shared_ptr<const Chain> chain;                    // in their place, from 0.2.0
};

}  // namespace kvmpt
