// SPDX-License-Identifier: GPL-2.0
#include "recorder/sampler.h"

#include <unistd.h>

#include <csignal>

#include "diagnose/follow.h"

namespace kvmpt {
namespace {

// The probes stop by themselves if the recorder does.
constexpr u64 sampling_lease = 2 * second;
// An old stall is sampled less often.
constexpr u64 samples_for_each_age = 32, longest_tick = 10 * millisecond;
// A host where exits often come near the threshold is sampled for a tenth of its time.
constexpr u64 time_for_each_near_miss = 10;
constexpr u64 longest_quota_period = 1 * second;
// Bounds the snapshots in one poll.
constexpr size_t most_attended = 64, most_new_holders = 8;
// The search for where a VMM saves its memory is costly, and a signal is mostly for something else.
constexpr u64 shortest_saving = 100 * millisecond;
// An old stall's waits are looked into less often.
constexpr u64 inspections_for_each_age = 8, longest_between_inspections = 250 * millisecond;

}  // namespace

std::vector<Question> questions_about(const Stall& stall) {
    const SlowIo* io = stall.io();
    if (!io)
        return stall.split[Phase::blocked] ? std::vector{Question{stall.pid}}
                                           : std::vector<Question>();
    const IoWait& wait = io->waits.back();
    std::vector<Question> questions;
    if (wait.tid) questions.push_back({wait.pid});
    const probe_direction direction = io->operation == "read" ? PROBE_READS : PROBE_WRITES;
    if (wait.fd)
        questions.push_back(
            {stall.pid, *wait.fd, io->operation.empty() ? PROBE_ANY_DIRECTION : direction});
    return questions;
}

Sampler::Sampler(KernelSource& source, u64 threshold, std::set<u32> tickless_cpus)
    : source_(source),
      sample_after_(sample_after(threshold)),
      shortest_period_(std::max(millisecond, sample_after_ / 4)),
      tickless_cpus_(std::move(tickless_cpus)),
      full_budget_(std::max(2 * second, 2 * threshold)),
      budget_(full_budget_) {
    source_.probes().sample_stacks(0, shortest_period_);
}

void Sampler::sample(u64 period) {
    is_sampling_ = true;
    source_.probes().sample_stacks(sampling_lease, std::max(period, shortest_period_));
}

void Sampler::cover_long_work() {
    was_at_long_work_ = true;
    sample(shortest_period_);
}

// The threads of a VM that is being killed tell nothing, so it is shown as it was just before.
u64 Sampler::snapshot_time_for(const Stall& stall) {
    if (stall.ending != Exit::Ending::open || stall.storm()) return 0;
    const auto& signals =
        find_or_empty(source_.timeline().resources, {Resource::Kind::process, 0, stall.pid});
    const auto kill = std::ranges::find(signals, SIGKILL, &ResourceEvent::signal);
    const u64 time = kill == signals.end() ? snapshots_[stall.pid] : kill->time - 1;
    return time > stall.begin ? time : 0;
}

Scope Sampler::prepare_excerpt(const Case& one, u64 now) {
    const Stall& stall = one.stall;
    cover_long_work();
    if (one.caught_at == now) budget_ = std::min(full_budget_, budget_ + now - one.sampled_since);
    // One snapshot in a poll serves all of a VM's vCPUs.
    const bool hangs = stall.ending == Exit::Ending::open && !stall.is_cut_short && !stall.storm();
    if (hangs && snapshots_[stall.pid] < now) snapshots_[stall.pid] = source_.snapshot(stall.pid);

    // A thread that has slept since before the stall has no event in it.
    for (const IoWait& wait : stall.io() ? stall.io()->waits : std::vector<IoWait>())
        if (wait.tid && snapshots_[wait.pid] < stall.begin)
            snapshots_[wait.pid] = source_.snapshot(wait.pid);

    // A recorder that was held up has not yet seen the weight of the vCPU's cgroup.
    if (!hangs && 2 * stall.split[Phase::waiting] > stall.latency())
        source_.probes().snapshot_states(stall.pid, stall.tid);

    // The probes saw nothing from before the recorder started.
    const Interval covered{std::max(stall.storm() ? one.sampled_since : stall.begin, started_),
                           stall.end};
    // A halt before the stall can be hours long.
    const u64 busy_since = std::max(covered.begin, stall.end - stall.latency());
    source_.read_events(with_lead(std::min(busy_since, heard_until_)));
    source_.read_stacks();
    return {stall.tid,
            stall.begin,
            covered,
            snapshot_time_for(stall),
            sample_after_ + 4 * longest_tick,
            u32(getpid())};
}

// The catches first, and of those the longest.
std::vector<const Case*> Sampler::choose(const Cases& cases, u64 now) {
    const u64 elapsed = now - heard_until_;
    budget_ = std::min(full_budget_, budget_ + elapsed / time_for_each_near_miss);
    if (has_suspects_) budget_ -= std::min(budget_, elapsed);
    // Half, so that a suspect that is sampled has the time to be caught.
    const bool affords_suspects = budget_ > (has_suspects_ ? 0 : full_budget_ / 2);

    std::vector<const Case*> chosen;
    for (const auto& [key, one] : cases.all())
        if (one.is_sampled(now) && (one.is_caught || affords_suspects)) chosen.push_back(&one);
    std::ranges::stable_sort(chosen, std::greater(),
                             [](auto* one) { return one->stall.latency(); });
    has_suspects_ = !std::ranges::stable_partition(chosen, &Case::is_caught).empty();
    return chosen;
}

// The thread that a request waits for can be of another process.
bool Sampler::attend(const IoWait& wait, u64 now) {
    if (!wait.tid) return false;
    source_.probes().prefer(wait.pid);
    const bool is_throttled = source_.last_throttling(wait.pid) + longest_quota_period > now;
    if (is_throttled) source_.probes().snapshot_states(wait.pid, wait.tid);
    u64& snapshot = snapshots_[wait.pid];
    const bool is_new = snapshot < wait.when.begin;
    if (is_new) snapshot = source_.snapshot(wait.pid);
    return is_throttled || is_new;
}

// Both return whether that took a snapshot.
bool Sampler::attend(const Stall& stall, u64 now) {
    if (stall.io()) return attend(stall.io()->waits.back(), now);
    const Stretch last = stall.stretches.empty() ? Stretch() : stall.stretches.back();
    Probes& probes = source_.probes();
    probes.prefer(stall.pid);
    if (last.other.tid) probes.prefer(last.other.tid);
    // No event tells of the end of a throttling, nor of its start for a thread that was queued.
    const bool is_throttled = source_.last_throttling(stall.pid) + longest_quota_period > now;
    const bool wants_states = is_throttled || last.phase == Phase::waiting;
    if (wants_states) probes.snapshot_states(stall.pid, is_throttled ? 0 : stall.tid);
    if (last.on_cpu && !stall.storm() && tickless_cpus_.contains(last.cpu))
        probes.sample_cpu(last.cpu);

    // The probes take no stack of a sleep that could be a halt, such as one for userfaultfd.
    u64& snapshot = snapshots_[stall.pid];
    const bool is_new_long_sleep = last.begin > snapshot && 4 * last.length() > stall.latency();
    const bool wants_stacks =
        last.phase == Phase::blocked && (snapshot < stall.begin || is_new_long_sleep);
    if (wants_stacks) snapshot = source_.snapshot(stall.pid);
    return wants_states || wants_stacks;
}

void Sampler::inspect(const std::vector<const Case*>& chosen, u64 now) {
    std::set<Question> questions;
    u64 period = longest_between_inspections, oldest = forever;
    for (const Case* one : chosen) {
        const Stall& stall = one->stall;
        const Resource signals{Resource::Kind::signal, stall.tid, stall.pid};
        for (Question question : questions_about(stall)) {
            question.may_be_paused =
                stall.latency() > shortest_saving && source_.timeline().resources.contains(signals);
            if (questions.size() < most_attended) questions.insert(question);
            period = std::min(period, (now - one->sampled_since) / inspections_for_each_age);
            oldest = std::min(oldest, stall.without_idle_ends().begin);
        }
    }
    // A holder that has slept since before the stall has no event in it.
    size_t snapshots = 0;
    for (const u32 pid : source_.take_holders()) {
        if (questions.empty()) break;
        source_.probes().prefer(pid);
        const bool is_new = snapshots_[pid] < std::max(oldest, with_lead(now));
        if (is_new && snapshots++ < most_new_holders) snapshots_[pid] = source_.snapshot(pid);
    }
    if (questions.empty() || now < inspected_at_ + period) return;
    inspected_at_ = now;
    source_.probes().inspect({questions.begin(), questions.end()});
}

void Sampler::tick(u64 now, const Cases& cases) {
    heard_until_ = std::exchange(last_poll_, now);
    if (clock_timer_.fire(now)) source_.correct_clock();
    source_.read_stacks();

    const std::vector<const Case*> chosen = choose(cases, now);
    u64 youngest = forever, needed_since = with_lead(heard_until_);
    for (const Case* one : chosen) {
        youngest = std::min(youngest, now - one->sampled_since);
        needed_since = std::min(needed_since, with_lead(one->stall.without_idle_ends().begin));
    }
    // What is known of a stall that is not sampled can still help with its end.
    std::set<u32> kept_pids;
    bool excerpts_wait = false;
    for (const auto& [key, one] : cases.all()) {
        const bool is_chosen = one.is_sampled(now) && (one.is_caught || has_suspects_);
        if (!one.has_ended && !is_chosen) kept_pids.insert(one.stall.pid);
        if (!one.wants_excerpt_since) continue;
        excerpts_wait = true;
        needed_since = std::min(needed_since, with_lead(one.stall.without_idle_ends().begin));
    }

    // What began during long work shows only at the next poll.
    const bool is_up_to_date = !std::exchange(was_at_long_work_, false);
    if (!chosen.empty()) {
        sample(youngest / samples_for_each_age);
        source_.read_events(needed_since);
    } else if (excerpts_wait) {
        source_.read_events(needed_since);
    } else if (is_up_to_date && std::exchange(is_sampling_, false)) {
        source_.probes().sample_stacks(0, shortest_period_);
        source_.pause(kept_pids);
        snapshots_.clear();
    }
    size_t snapshots = 0;
    for (const Case* one : chosen)
        if (snapshots < most_attended) snapshots += attend(one->stall, now);
    inspect(chosen, now);
    if (!forget_timer_.fire(now)) return;
    source_.forget_before(needed_since, kept_pids);
    // On a host that is never at rest, there is no pause to do it.
    std::erase_if(snapshots_, [&](const auto& one) {
        return one.second < needed_since && !kept_pids.contains(one.first);
    });
}

}  // namespace kvmpt
