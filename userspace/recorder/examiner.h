// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <atomic>
#include <future>
#include <list>

#include "recorder/archive/archive.h"
#include "recorder/cases.h"

namespace kvmpt {

// A thread that works at the lowest priority, until another has waited too long for it.
class BackgroundThread {
public:
    // Where vCPUs keep every CPU busy, the lowest priority gets a seventieth of one.
    static constexpr u64 longest_wait = 5 * second;

    // The thread itself calls these two.
    void enter();
    void leave() { tid_ = 0; }
    void hurry_if_due(u64 waited);

private:
    std::atomic<pid_t> tid_ = 0;  // while its priority is low
};

// Diagnoses catches while the recorder runs. That reads the symbols of programs, so it is done on a
// thread with the lowest priority, which may be starved and so shares no lock with the caller.
class Examiner {
public:
    struct Verdict {
        Cases::Key key;
        u32 note = 0;
        std::optional<Catch::Verdict> cause;  // empty if none could be worked out
    };

    // `launch` may defer the work to take().
    Examiner(Archive& archive, const Vms& vms, std::launch launch)
        : archive_(archive), vms_(vms), launch_(launch) {}

    // Brings its brief up to date at once. That blames no other task yet.
    void brief(Case& one, u64 now) const;
    // It replaces an earlier note of the same case that still waits.
    void add(const Case& one, u32 note);
    // Call it often: it starts the work too.
    std::vector<Verdict> take(u64 now);
    // The same, after waiting up to `patience` for the rest.
    std::vector<Verdict> take_all(u64 patience);

    [[nodiscard]] bool is_busy() const { return !waiting_.empty() || !batches_.empty(); }

private:
    struct Job {
        Facts facts;  // only of the threads that it names
        Stall stall;
        u32 note = 0;
        std::vector<std::shared_ptr<UnwoundExcerpt>> excerpts;
    };
    struct Batch {
        u64 began = 0;
        bool reads_recording = false;
        BackgroundThread thread;
        std::future<std::vector<Verdict>> verdicts;
    };

    [[nodiscard]] Facts facts_of(const Case& one) const;
    std::vector<Verdict> examine(const std::vector<Job>& jobs, const fs::path& recording,
                                 BackgroundThread* thread) const;
    void start_batch(u64 now);

    Archive& archive_;
    const Vms& vms_;
    std::launch launch_;
    std::map<Cases::Key, Job> waiting_;
    std::list<Batch> batches_;
};

}  // namespace kvmpt
