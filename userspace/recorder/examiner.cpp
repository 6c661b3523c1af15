// SPDX-License-Identifier: GPL-2.0
#include "recorder/examiner.h"

#include <sys/resource.h>

#include "recorder/excerpts.h"
#include "wording/names.h"
#include "wording/story.h"

namespace kvmpt {
namespace {

constexpr int lowest_priority = 19, ordinary_priority = 0;
// Each batch reads the symbols anew, and a longer stall waits for the one under way.
constexpr size_t longest_batch = 256;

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
    facts.wall_clock.add(one.stall.end, one.stall.end + one.wall_offset);
    facts.vms[one.stall.vm] = one.brief.vm;
    return facts;
}

void Examiner::brief(Case& one, u64 now) const {
    if (!one.brief.wall_time) one.wall_offset = archive_.wall_time_of(now, now) - now;
    Stall stall = one.stall;
    stall.forget_others();
    const Facts facts = facts_of(one);
    StackNames none({}, {});
    one.brief.update(catch_of(diagnose(std::move(stall), {}, facts, none, absence_namer(facts))));
}

void Examiner::add(const Case& one, u32 note) {
    std::set<u32> tids, pids;
    for (const auto& [wait, time] : one.stall.waits()) tids.insert(wait.other.tid);
    for (const auto& unwound : one.excerpts) {
        for (const auto& [tid, thread] : unwound->excerpt.timeline.threads) {
            tids.insert(tid);
            pids.insert({thread.task.pid, tid});
        }
    }
    Facts facts = facts_of(one);
    facts.task_names = archive_.processes().names_of(tids);
    for (const auto& [serial, vm] : vms_)
        if (pids.contains(vm.pid)) facts.vms[serial] = vm;
    waiting_[Cases::key_of(one.stall)] = {std::move(facts), one.stall, note, one.excerpts};
}

std::vector<Examiner::Verdict> Examiner::examine(const std::vector<Job>& jobs,
                                                 const fs::path& recording,
                                                 BackgroundThread* thread) const {
    if (launch_ == std::launch::async) thread->enter();
    StackNames names(recording, {});
    std::map<const UnwoundExcerpt*, std::shared_ptr<const Excerpt>> shared;
    std::vector<Verdict> verdicts;
    for (const auto& [facts, stall, note, excerpts] : jobs) {
        Verdict& verdict = verdicts.emplace_back(Verdict{Cases::key_of(stall), note});
        CatchEvents events;
        for (const auto& unwound : excerpts) {
            std::shared_ptr<const Excerpt>& excerpt = shared[unwound.get()];
            if (!excerpt) excerpt = with_live_files(*unwound);
            events.excerpts.push_back(excerpt);
        }
        try {
            verdict.cause =
                catch_of(diagnose(stall, events, facts, names, absence_namer(facts))).cause;
        } catch (const std::runtime_error&) {
            continue;  // an image could not be read
        }
    }
    thread->leave();
    return verdicts;
}

void Examiner::start_batch(u64 now) {
    std::vector<const Stall*> stalls;
    stalls.reserve(waiting_.size());
    for (const auto& [key, job] : waiting_) stalls.push_back(&job.stall);
    std::ranges::stable_sort(stalls, std::greater(), &Stall::latency);
    stalls.resize(std::min(stalls.size(), longest_batch));
    std::vector<Job> jobs;
    jobs.reserve(stalls.size());
    for (const Stall* stall : stalls)
        jobs.push_back(std::move(waiting_.extract(Cases::key_of(*stall)).mapped()));

    Batch& batch = batches_.emplace_back();
    batch.began = now == forever ? 0 : now;
    batch.reads_recording = !archive_.disk().hangs();
    batch.verdicts =
        std::async(launch_, &Examiner::examine, this, std::move(jobs),
                   batch.reads_recording ? archive_.root() : fs::path(), &batch.thread);
}

std::vector<Examiner::Verdict> Examiner::take(u64 now) {
    std::vector<Verdict> done;
    for (Batch& batch : batches_) {
        if (batch.verdicts.wait_for(std::chrono::seconds(0)) != std::future_status::timeout)
            std::ranges::move(batch.verdicts.get(), std::back_inserter(done));
        batch.thread.hurry_if_due(now - batch.began);
    }
    batches_.remove_if([](const Batch& batch) { return !batch.verdicts.valid(); });
    const auto may_hang = [&](const Batch& batch) {
        return batch.reads_recording && archive_.disk().hangs();
    };
    if (!waiting_.empty() && std::ranges::all_of(batches_, may_hang)) start_batch(now);
    return done;
}

std::vector<Examiner::Verdict> Examiner::take_all(u64 patience) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::nanoseconds(patience);
    std::vector<Verdict> all = take(forever);
    while (!batches_.empty() && std::chrono::steady_clock::now() < deadline) {
        batches_.back().verdicts.wait_for(std::chrono::milliseconds(10));
        std::ranges::move(take(forever), std::back_inserter(all));
    }
    return all;
}

}  // namespace kvmpt
