// SPDX-License-Identifier: GPL-2.0
#include "recorder/examiner.h"

#include <sys/resource.h>

#include "recorder/excerpts.h"
#include "wording/names.h"
#include "wording/story.h"

namespace kvmpt {
namespace {

constexpr int lowest_priority = 19, ordinary_priority = 0;

// The recording's own copy of a file may not be there yet, and its process may be gone.
std::shared_ptr<const Excerpt> with_live_files(const UnwoundExcerpt& unwound) {
    auto excerpt = std::make_shared<Excerpt>(unwound.excerpt);
    for (const perfdata::CodeMapping& file : unwound.files) {
        const std::string in_process = fmt::format("/proc/{}/root/{}", file.pid, file.path);
        const bool is_there = !file.build_id.empty() && access(in_process.c_str(), R_OK) == 0;
        excerpt->timeline.files.push_back({is_there ? in_process : file.path, file.build_id});
    }
    return excerpt;
}

}  // namespace

void BackgroundThread::enter() {
    setpriority(PRIO_PROCESS, gettid(), lowest_priority);
    tid_ = gettid();
}

void BackgroundThread::hurry_if_due(u64 waited) {
    if (waited <= longest_wait) return;
    if (const pid_t tid = tid_.exchange(0)) setpriority(PRIO_PROCESS, tid, ordinary_priority);
}

Facts Examiner::facts_of(const Case& one) const {
    Facts facts{.info = archive_.info()};
    facts.wall_clock.add(one.stall.begin, one.brief.wall_time);
    facts.vms[one.stall.vm] = one.brief.vm;
    return facts;
}

void Examiner::brief(Case& one, u64 now) const {
    if (!one.brief.wall_time) {
        one.brief.wall_time = archive_.wall_time_of(one.stall.begin, now);
        one.brief.vm = find_or_empty(vms_, one.stall.vm);
    }
    Stall stall = one.stall;
    for (Stretch& stretch : stall.stretches) stretch.other = {};
    std::erase_if(stall.unlisted_waits,
                  [](auto& sum) { return sum.first.kind != Wait::Kind::page; });
    const Facts facts = facts_of(one);
    StackNames none({}, {});
    one.brief.update(catch_of(diagnose(std::move(stall), {}, facts, none, absence_namer(facts))));
}

void Examiner::add(const Case& one) {
    if (waiting_.size() >= most_jobs) return done_.push_back({Cases::key_of(one.stall), {}});
    std::set<u32> tids, pids;
    for (const auto& [wait, time] : one.stall.waits()) tids.insert(wait.other.tid);
    for (const auto& unwound : one.excerpts) {
        for (const auto& [tid, thread] : unwound->excerpt.timeline.threads) {
            tids.insert(tid);
            pids.insert(thread.task.pid);
        }
    }
    Facts facts = facts_of(one);
    facts.task_names = archive_.processes().names_of(tids);
    for (const auto& [serial, vm] : vms_)
        if (pids.contains(vm.pid)) facts.vms[serial] = vm;
    waiting_.push_back({std::move(facts), one.stall, one.excerpts});
}

std::vector<Examiner::Verdict> Examiner::examine(const std::vector<Job>& jobs,
                                                 const fs::path& recording) {
    if (launch_ == std::launch::async) batch_thread_.enter();
    StackNames names(recording, {});
    std::vector<Verdict> verdicts;
    for (const auto& [facts, stall, excerpts] : jobs) {
        Verdict& verdict = verdicts.emplace_back(Cases::key_of(stall), std::nullopt);
        CatchEvents events;
        for (const auto& unwound : excerpts) events.excerpts.push_back(with_live_files(*unwound));
        try {
            verdict.second =
                catch_of(diagnose(stall, events, facts, names, absence_namer(facts))).cause;
        } catch (const std::runtime_error&) {
            continue;  // an image could not be read
        }
    }
    batch_thread_.leave();
    return verdicts;
}

std::vector<Examiner::Verdict> Examiner::take(u64 now) {
    if (batch_.valid() && batch_.wait_for(std::chrono::seconds(0)) != std::future_status::timeout)
        std::ranges::move(batch_.get(), std::back_inserter(done_));
    batch_thread_.hurry_if_due(now - batch_began_);
    if (!batch_.valid() && !waiting_.empty()) {
        batch_began_ = now == forever ? 0 : now;
        batch_ = std::async(launch_, &Examiner::examine, this, std::exchange(waiting_, {}),
                            archive_.root());
    }
    return std::exchange(done_, {});
}

std::vector<Examiner::Verdict> Examiner::take_all(u64 patience) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::nanoseconds(patience);
    std::vector<Verdict> all = take(forever);
    while (batch_.valid() && std::chrono::steady_clock::now() < deadline) {
        batch_.wait_for(std::chrono::milliseconds(10));
        std::ranges::move(take(forever), std::back_inserter(all));
    }
    return all;
}

}  // namespace kvmpt
