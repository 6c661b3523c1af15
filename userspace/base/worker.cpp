// SPDX-License-Identifier: GPL-2.0
#include "base/worker.h"

#include <sys/resource.h>
#include <unistd.h>

namespace kvmpt {
namespace {

constexpr u64 bytes_of_a_job = 256;
// It shares its CPU with vCPUs.
constexpr int workers_niceness = 10;

}  // namespace

Worker::Worker(std::launch launch) {
    if (launch == std::launch::async) thread_ = std::jthread(std::bind_front(&Worker::work, this));
}

void Worker::post(Job job, u64 bytes) {
    const std::scoped_lock hold(lock_);
    jobs_.emplace_back(std::move(job), bytes + bytes_of_a_job);
    backlog_ += jobs_.back().second;
    changed_.notify_all();
}

void Worker::run_first(std::unique_lock<std::mutex>& hold) {
    auto [job, bytes] = std::move(jobs_.front());
    jobs_.pop_front();
    hold.unlock();
    job();
    job = nullptr;  // closing its files can wait for a disk too
    hold.lock();
    backlog_ -= bytes;
    ++jobs_done_;
    changed_.notify_all();
}

void Worker::work(const std::stop_token& stop) {
    setpriority(PRIO_PROCESS, gettid(), workers_niceness);
    std::unique_lock hold(lock_);
    while (changed_.wait(hold, stop, [&] { return !jobs_.empty(); })) run_first(hold);
}

void Worker::wait(u64 patience) {
    std::unique_lock hold(lock_);
    while (!thread_.joinable() && !jobs_.empty()) run_first(hold);
    const auto is_done = [&] { return !backlog_; };
    if (patience == forever)
        changed_.wait(hold, is_done);
    else
        changed_.wait_for(hold, std::chrono::nanoseconds(patience), is_done);
}

}  // namespace kvmpt
