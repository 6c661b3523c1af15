// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <atomic>
#include <future>

#include "model/catch.h"
#include "store/facts.h"
#include "symbols/stack_names.h"

namespace kvmpt {

// All that the cause of one stall is worked out from.
struct CatchCase {
    Facts facts;  // only of the threads that it names
    Stall stall;
    std::shared_ptr<const Chain> chain;  // may be null

    // With a chain, it reads the symbols of the programs, which takes time.
    [[nodiscard]] Catch conclude(StackNames& names) const;
};

// Works cases out on a thread that has the lowest priority, until it is overdue. That thread may be
// starved, so it shares no lock with the caller.
class Examiner {
public:
    explicit Examiner(fs::path recording) : recording_(std::move(recording)) {}

    // It is dropped if too many wait already.
    void add(CatchCase one);
    // Those that are done, in order. Call it often: it starts the work too.
    std::vector<Catch> take();
    // The same, after waiting up to `patience` for the rest.
    std::vector<Catch> take_all(u64 patience);

private:
    std::vector<Catch> examine(const std::vector<CatchCase>& cases);
    void hurry();

    fs::path recording_;
    std::vector<CatchCase> waiting_;
    std::chrono::steady_clock::time_point overdue_at_;
    std::atomic<pid_t> slow_thread_ = 0;  // the batch's, which sets it, until the caller hurries it
    std::future<std::vector<Catch>> batch_;
};

}  // namespace kvmpt
