// SPDX-License-Identifier: GPL-2.0
#include "recorder/verdicts/examiner.h"

#include <sys/resource.h>

#include "report/incidents.h"

namespace kvmpt {
namespace {

constexpr int lowest_priority = 19, ordinary_priority = 0;
constexpr size_t most_cases = 256;
// Where vCPUs keep every CPU busy, the lowest priority gets a seventieth of one.
constexpr auto time_at_lowest_priority = std::chrono::seconds(5);

}  // namespace

std::vector<Catch> Examiner::examine(const std::vector<CatchCase>& cases) {
    setpriority(PRIO_PROCESS, gettid(), lowest_priority);
    slow_thread_ = gettid();
    StackNames names(recording_, {});
    std::vector<Catch> done;
    for (const CatchCase& one : cases) {
        try {
            done.push_back(one.conclude(names));
        } catch (const std::runtime_error&) {
            continue;  // an image could not be read, so the cause stays that of the records
        }
    }
    slow_thread_ = 0;
    return done;
}

void Examiner::hurry() {
    if (const pid_t thread = slow_thread_.exchange(0))
        setpriority(PRIO_PROCESS, thread, ordinary_priority);
}

Catch CatchCase::conclude(StackNames& names) const {
    Finding finding{.known = &facts, .exit = stall, .evidence = {chain}};
    finding.conclude(names);
    return catch_of(finding);
}

void Examiner::add(CatchCase one) {
    if (waiting_.size() < most_cases) waiting_.push_back(std::move(one));
}

std::vector<Catch> Examiner::take() {
    std::vector<Catch> done;
    if (batch_.valid() && batch_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
        done = batch_.get();
    const auto now = std::chrono::steady_clock::now();
    if (batch_.valid() && now > overdue_at_) hurry();
    if (batch_.valid() || waiting_.empty()) return done;
    overdue_at_ = now + time_at_lowest_priority;
    batch_ = std::async(std::launch::async, &Examiner::examine, this, std::exchange(waiting_, {}));
    return done;
}

std::vector<Catch> Examiner::take_all(u64 patience) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::nanoseconds(patience);
    std::vector<Catch> done = take();
    while (batch_.valid() && std::chrono::steady_clock::now() < deadline) {
        hurry();
        batch_.wait_for(std::chrono::milliseconds(10));
        std::ranges::move(take(), std::back_inserter(done));
    }
    return done;
}

}  // namespace kvmpt
