// SPDX-License-Identifier: GPL-2.0
#include "recorder/verdicts/examiner.h"

#include <sys/resource.h>

#include "report/incidents.h"

namespace kvmpt {
namespace {

constexpr int lowest_priority = 19;
constexpr size_t most_cases = 256;

std::vector<Catch> examine(const fs::path& recording, const std::vector<CatchCase>& cases) {
    setpriority(PRIO_PROCESS, gettid(), lowest_priority);
    StackNames names(recording, {});
    std::vector<Catch> done;
    for (const CatchCase& one : cases) {
        try {
            done.push_back(one.conclude(names));
        } catch (const std::runtime_error&) {
            continue;  // an image could not be read, so the cause stays that of the records
        }
    }
    return done;
}

}  // namespace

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
    if (!batch_.valid() && !waiting_.empty())
        batch_ = std::async(std::launch::async, examine, recording_, std::exchange(waiting_, {}));
    return done;
}

std::vector<Catch> Examiner::take_all(u64 patience) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::nanoseconds(patience);
    std::vector<Catch> done = take();
    while (batch_.valid() && batch_.wait_until(deadline) == std::future_status::ready)
        std::ranges::move(take(), std::back_inserter(done));
    return done;
}

}  // namespace kvmpt
