// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <thread>

#include "base/types.h"

namespace kvmpt {

// Runs jobs in order on a thread of its own, so that whoever posts them never waits for one.
class Worker {
public:
    using Job = std::function<void()>;  // it must not throw

    // With `launch` deferred it has no thread, and its jobs run in wait().
    explicit Worker(std::launch launch = std::launch::async);
    ~Worker() { wait(); }

    // `bytes` is the memory that the job holds.
    void post(Job job, u64 bytes = 0);
    // Until all jobs are done, or for `patience`.
    void wait(u64 patience = forever);

    // The memory that unfinished jobs hold; 0 only if there are none.
    [[nodiscard]] u64 backlog() const { return backlog_; }
    [[nodiscard]] u64 jobs_done() const { return jobs_done_; }

private:
    void run_first(std::unique_lock<std::mutex>& hold);
    void work(const std::stop_token& stop);

    std::mutex lock_;  // guards the jobs, and is not held while one runs
    std::deque<std::pair<Job, u64>> jobs_;
    std::condition_variable_any changed_;
    std::atomic<u64> backlog_ = 0, jobs_done_ = 0;
    std::jthread thread_;
};

}  // namespace kvmpt
