// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <atomic>
#include <future>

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
    // The cause is empty if none could be worked out.
    using Verdict = std::pair<Cases::Key, std::optional<Catch::Verdict>>;

    // With more waiting than this, a catch keeps the cause of its brief.
    static constexpr size_t most_jobs = 256;

    // `launch` may defer the work to take().
    Examiner(Archive& archive, const Vms& vms, std::launch launch)
        : archive_(archive), vms_(vms), launch_(launch) {}

    // Brings its brief up to date at once. That blames no other task yet.
    void brief(Case& one, u64 now) const;
    // It gets one verdict.
    void add(const Case& one);
    // Call it often: it starts the work too.
    std::vector<Verdict> take(u64 now);
    // The same, after waiting up to `patience` for the rest.
    std::vector<Verdict> take_all(u64 patience);

private:
    struct Job {
        Facts facts;  // only of the threads that it names
        Stall stall;
        std::vector<std::shared_ptr<const UnwoundExcerpt>> excerpts;
    };

    [[nodiscard]] Facts facts_of(const Case& one) const;
    std::vector<Verdict> examine(const std::vector<Job>& jobs, const fs::path& recording);

    Archive& archive_;
    const Vms& vms_;
    std::launch launch_;
    std::vector<Job> waiting_;
    std::vector<Verdict> done_;
    u64 batch_began_ = 0;
    BackgroundThread batch_thread_;
    std::future<std::vector<Verdict>> batch_;
};

}  // namespace kvmpt
