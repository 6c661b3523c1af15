// SPDX-License-Identifier: GPL-2.0
// Decides when the probes take stacks, and when a chain is made.
#include "stacks/investigator.h"

#include <sys/resource.h>

#include "sources/cpus.h"
#include "sources/exits/host_clock.h"
#include "stacks/host_names.h"

namespace kvmpt {
namespace {

// A paused VM may stay so for days, and a storm looks the same all along.
constexpr u64 longest_watch = 30 * second, longest_watch_of_storm = 3 * second;
// The probes stop by themselves if the recorder does.
constexpr u64 watch_lease = 2 * second;
// What sent a vCPU out of its guest is looked for this far back.
constexpr u64 longest_lead = 1 * second;
constexpr u64 samples_for_each_age = 32, longest_tick = 10 * millisecond;
// A host where exits often come near the threshold is watched for this part of its time.
constexpr u64 time_for_each_near_miss = 10;
// Unwinding reads files, whose disk may be what has stalled.
constexpr u64 longest_wait_for_chains = 20 * second;
// A dying thread's stall leaves the open ones before its end is told.
constexpr u64 longest_wait_for_end = 10 * second;
constexpr u64 longest_quota_period = 1 * second;
constexpr size_t most_watches = 64;
constexpr int unwinders_niceness = 10;

u64 with_lead(u64 time) { return time - std::min(time, longest_lead); }

u64 unknown_time(const Chain& chain) {
    u64 time = 0;
    for_each_hop(chain.hops,
                 [&](const Hop& hop) { time += hop.kind == Hop::Kind::unknown ? hop.time : 0; });
    return time;
}

}  // namespace

Investigator::Investigator(Probes& probes, u64 threshold, ProcessTable& processes, Clock clock)
    : probes_(probes),
      watch_after_(watch_after(threshold)),
      processes_(processes),
      clock_(std::move(clock)),
      tickless_cpus_(isolated_cpus()),
      most_patience_(std::max(2 * second, 2 * threshold)),
      patience_(most_patience_) {
    probes_.watch(0, shortest_sample_period());
}

void Investigator::set_clocks() {
    stall_clock_offset_ = offset_from_monotonic(clock_).first;
    now_ = monotonic_now();
}

// All of the stall between two times but its halts.
Question Investigator::question_of(const Stall& stall, u64 since, u64 until) const {
    Question question{
        .pid = stall.pid, .tid = stall.tid, .unsampled_lead = watch_after_ + 4 * longest_tick};
    std::vector<Question::Part>& parts = question.parts;
    u64 reached = stall.begin;
    const auto add_until = [&](u64 end, bool is_for_page) {
        const u64 begin = std::exchange(reached, end);
        const Interval when =
            Interval{begin - stall_clock_offset_, end - stall_clock_offset_}.within({since, until});
        if (!when.length()) return;
        if (!parts.empty() && parts.back().when.end == when.begin &&
            parts.back().is_for_page == is_for_page)
            parts.back().when.end = when.end;
        else
            parts.push_back({when, is_for_page});
    };
    for (const Stretch& stretch : stall.stretches) {
        add_until(stretch.begin, false);
        if (info_of(stretch.phase).is_idle)
            reached = stretch.end;
        else
            add_until(stretch.end, stretch.is_for_page);
    }
    add_until(stall.end, false);
    if (parts.empty()) return question;
    question.left_guest = with_lead(parts.front().when.begin);
    if (stall.guest_since)
        question.left_guest =
            std::max(question.left_guest, stall.guest_since - stall_clock_offset_);
    return question;
}

// Each ring is read once, so all that a stall yet to be heard of may need is taken at once.
void Investigator::read_history(u64 since) {
    if (history_since_ == forever) {
        history_since_ = std::min(since, with_lead(heard_until_));
        history_.set_known_since(history_since_);
    }
    probes_.read_history(history_since_, history_);
}

Investigator::Watch& Investigator::watch_of(const Stall& stall) {
    const auto known =
        std::ranges::find_if(watches_, [&](const Watch& one) { return one.is_of(stall); });
    if (known != watches_.end()) return *known;
    return watches_.emplace_back(Watch{.stall = stall, .began = now_});
}

void Investigator::look_at_process(Watch& watch) {
    // One look in a poll serves all of a VM's vCPUs.
    const auto fresh = std::ranges::find_if(watches_, [&](const Watch& one) {
        return one.stall.pid == watch.stall.pid && one.looked_at >= now_;
    });
    watch.looked_at = fresh == watches_.end() ? monotonic_now() : fresh->looked_at;
    if (fresh == watches_.end()) probes_.capture_process(watch.stall.pid, captures_);
}

// Returns whether it makes one.
bool Investigator::make_chain(Watch& watch, const Stall& stall, u64 until) {
    Question question = question_of(stall, stall.storm ? watch.began : 0, until);
    if (question.parts.empty()) return false;
    keep_watch();
    // By the stall's end, its VM may be dying.
    if (stall.ending == Exit::Ending::open && !stall.storm && watch.looked_at)
        question.standing_time = watch.looked_at;
    const HostNames names = live_host_names(probes_);
    UnwindingJob job{follow(question, history_, captures_, names)};
    Chain& chain = job.raw.chain;
    // The one from the time that was watched is better than that.
    if (watch.has_expired && watch.has_chain && 2 * unknown_time(chain) > chain.time())
        return false;
    // So is one from before its VM began to die.
    const bool is_dying =
        stall.is_cut_short || !std::ranges::count(chain.threads, stall.tid, &Hop::tid);
    if (question.standing_time && is_dying && chain.threads.size() < watch.threads_listed)
        return false;
    watch.threads_listed = chain.threads.size();
    chain.tid = stall.tid;
    chain.begin = stall.begin;

    for (const auto& [kernel, user] : job.raw.stacks) {
        Stack& stack = chain.stacks.emplace_back();
        job.mappings.try_emplace(user->head.pid, processes_[user->head.pid].code);
        if (!kernel) continue;
        stack.kernel = kernel_frames_of(kernel->head, names.kernel_function);
        stack.memory = captures_.limit(kernel->head.memory_cgroup);
    }
    const u64 notable_time = chain.time() / 10;
    const auto settle_runs = [&](Hop& hop) {
        // Saving our own trace would only make us hold the CPU longer.
        const bool is_ours = history_.task(hop.tid).pid == u32(getpid());
        if (!hop.tid || hop.tid == stall.tid || is_ours || hop.time < notable_time)
            hop.runs.clear();
        for (Interval& span : hop.spans)
            span = {span.begin + stall_clock_offset_, span.end + stall_clock_offset_};
        for (Hop::Run& run : hop.runs) {
            run.begin += stall_clock_offset_;
            run.end += stall_clock_offset_;
            culprits_runs_.push_back(run);
        }
    };
    for (auto* hops : {&chain.hops, &chain.kicks, &chain.threads}) for_each_hop(*hops, settle_runs);

    chains_.emplace_back(stall.tid,
                         std::async(std::launch::async, [job = std::move(job)]() mutable {
                             setpriority(PRIO_PROCESS, gettid(), unwinders_niceness);
                             return unwind(std::move(job));
                         }));
    return true;
}

// Whoever used the CPU while the thread was not allowed to, or gave it up at once, is not to blame.
void Investigator::clear_bystanders(Stall& stall) const {
    struct Verdict {
        u64 all = 0, cleared = 0;
        Party instead;
    };
    std::map<Party, Verdict> verdicts;
    for (Stretch& stretch : stall.stretches) {
        if (stretch.phase != Phase::waiting) continue;
        const Interval when{stretch.begin - stall_clock_offset_, stretch.end - stall_clock_offset_};
        u64 throttled = 0, waking = 0;
        for (const History::Span& span : history_.spans(stall.tid, when)) {
            if (span.state == PROBE_THROTTLED) throttled += span.when.length();
            if (span.is_cost_of_waking()) waking += span.when.length();
        }
        Verdict& verdict = verdicts[stretch.other];
        verdict.all += when.length();
        if (2 * (throttled + waking) <= when.length()) continue;
        verdict.cleared += when.length();
        stretch.other =
            verdict.instead = {throttled > waking ? Party::Kind::quota : Party::Kind::unknown};
    }
    // The waits that are only summed are taken to be like those that are listed.
    for (const auto& [party, verdict] : verdicts)
        if (2 * verdict.cleared > verdict.all)
            if (const auto sum = stall.unlisted_waits.extract({Wait::Kind::cpu, party}))
                stall.unlisted_waits[{Wait::Kind::cpu, verdict.instead}] += sum.mapped();
}

bool Investigator::investigate(Stall& stall) {
    set_clocks();
    Watch& watch = watch_of(stall);
    const bool is_known = watch.was_caught();
    if (!is_known) patience_ = std::min(most_patience_, patience_ + now_ - watch.began);
    const Question whole = question_of(stall, stall.storm ? watch.began : 0, forever);
    read_history(whole.parts.empty() ? now_ : whole.left_guest);
    probes_.read_captures(captures_);
    clear_bystanders(stall);

    if (stall.ending == Exit::Ending::open && !stall.is_cut_short && !is_known) {
        if (std::exchange(watch.has_expired, false)) watch.began = now_;
        watch.stall = stall;
        watch.next_chain = now_;
        return true;
    }
    if (stall.ending != Exit::Ending::entry && watch.has_expired) return false;
    watch.next_chain = forever;
    return make_chain(watch, stall, forever);
}

void Investigator::keep_watch() {
    has_looked_away_ = are_probes_watching_ = true;
    probes_.watch(monotonic_now() + watch_lease, shortest_sample_period());
}

void Investigator::attend(Watch& watch) {
    const Stall& stall = watch.stall;
    const u64 age = now_ - watch.began;
    const u64 lifetime = stall.storm ? longest_watch_of_storm : longest_watch;
    const Stretch last = stall.stretches.empty() ? Stretch() : stall.stretches.back();
    // No event tells of the end of a throttling, nor of its start for a thread that was queued.
    if (history_.last_throttling(stall.pid) + longest_quota_period > now_)
        probes_.look_at_process(stall.pid);
    else if (last.phase == Phase::waiting)
        probes_.look_at_thread(stall.pid, stall.tid);
    if (last.on_cpu && !stall.storm && tickless_cpus_.contains(last.cpu)) probes_.sample(last.cpu);

    // The probes take no stack of a sleep that could be a halt, such as one for userfaultfd.
    const bool is_new_long_sleep =
        last.begin - stall_clock_offset_ > watch.looked_at && 4 * last.length() > stall.latency();
    const bool needs_look = last.phase == Phase::blocked && (!watch.looked_at || is_new_long_sleep);
    // The events of a look are read at the next poll.
    if (watch.looked_at >= watch.next_chain) {
        make_chain(watch, stall, watch.looked_at);
        watch.has_chain = true;
        watch.has_expired = age >= lifetime;
        watch.next_chain = std::min(now_ + std::max(3 * age, 1 * second), watch.began + lifetime);
    } else if (now_ >= watch.next_chain || needs_look) {
        look_at_process(watch);
    }
    // The rate limit may have kept it from being caught.
    if (age >= lifetime && !watch.was_caught()) watch.has_expired = true;
}

std::vector<u32> Investigator::expired_pids() const {
    std::vector<u32> pids;
    for (const Watch& watch : watches_)
        if (watch.has_expired) pids.push_back(watch.stall.pid);
    return pids;
}

// Keeps only what could help with the end of a stall that is no longer watched.
void Investigator::rest() {
    if (std::exchange(are_probes_watching_, false)) probes_.watch(0, shortest_sample_period());
    if (std::exchange(history_since_, forever) != forever) history_.keep_only(expired_pids());
    if (tidy_timer_.fire(now_)) captures_.forget(with_lead(heard_until_), expired_pids());
}

void Investigator::spend_patience() {
    const u64 elapsed = now_ - std::exchange(last_poll_, now_);
    patience_ = std::min(most_patience_, patience_ + elapsed / time_for_each_near_miss);
    const auto is_near_miss = [](const Watch& one) {
        return !one.has_expired && !one.was_caught();
    };
    if (std::ranges::any_of(watches_, is_near_miss)) patience_ -= std::min(patience_, elapsed);
}

void Investigator::update_watches(std::span<const Stall> open) {
    size_t active = std::ranges::count(watches_, false, &Watch::has_expired);
    for (Watch& watch : watches_) watch.is_open = false;
    for (const Stall& stall : open) {
        const auto known =
            std::ranges::find_if(watches_, [&](const Watch& one) { return one.is_of(stall); });
        const bool is_due = known != watches_.end() && (known->was_caught() || known->has_expired);
        // Half, so that a watch that begins has the time to get to a catch.
        const bool may_begin = 2 * patience_ > most_patience_ && active < most_watches;
        if (!is_due && !(known == watches_.end() ? may_begin : patience_ > 0)) continue;
        active += known == watches_.end();
        Watch& watch = watch_of(stall);
        watch.is_open = true;
        if (std::exchange(watch.closed_at, 0))
            watch.has_expired = now_ - watch.began >= longest_watch;
        if (!watch.has_expired) watch.stall = stall;
    }
    close_watches();
}

// A watch with a chain outlives its stall, or a chain of the dead VM would replace that one.
void Investigator::close_watches() {
    for (Watch& watch : watches_) {
        if (watch.is_open || watch.closed_at) continue;
        watch.closed_at = now_;
        watch.has_expired = true;
    }
    std::erase_if(watches_, [&](const Watch& one) {
        const bool awaits_end = one.was_caught() && one.has_chain && !one.stall.storm &&
                                now_ < one.closed_at + longest_wait_for_end;
        return !one.is_open && !awaits_end;
    });
}

void Investigator::watch(std::span<const Stall> open) {
    now_ = monotonic_now();
    heard_until_ = last_poll_;
    probes_.read_captures(captures_);
    spend_patience();
    update_watches(open);
    // What began meanwhile shows only at the next poll.
    const bool is_up_to_date = !std::exchange(has_looked_away_, false);
    if (std::ranges::all_of(watches_, &Watch::has_expired)) {
        if (is_up_to_date) rest();
        return;
    }

    set_clocks();
    u64 youngest = forever, first_begin = heard_until_;
    for (const Watch& watch : watches_) {
        if (watch.has_expired) continue;
        youngest = std::min(youngest, now_ - watch.began);
        first_begin = std::min(first_begin, watch.stall.begin - stall_clock_offset_);
    }
    are_probes_watching_ = true;
    probes_.watch(now_ + watch_lease,
                  std::max(shortest_sample_period(), youngest / samples_for_each_age));
    const u64 needed_since = with_lead(first_begin);
    read_history(needed_since);
    for (Watch& watch : watches_)
        if (!watch.has_expired) attend(watch);
    if (!tidy_timer_.fire(now_)) return;
    captures_.forget(needed_since, expired_pids());
    history_.forget_before(needed_since, expired_pids());
}

std::vector<UnwoundChain> Investigator::take_chains(bool waits) {
    // The file ends before their first look does.
    for (Watch& watch : watches_)
        if (waits && watch.was_caught() && !std::exchange(watch.has_chain, true))
            make_chain(watch, watch.stall, forever);
    const auto deadline = std::chrono::steady_clock::now() +
                          std::chrono::nanoseconds(waits ? longest_wait_for_chains : 0);
    std::vector<UnwoundChain> chains;
    // One that is held up holds up only the later ones of its own thread, which replace it.
    std::set<u32> held_up;
    for (auto& [tid, chain] : chains_) {
        if (held_up.contains(tid) || chain.wait_until(deadline) != std::future_status::ready)
            held_up.insert(tid);
        else
            chains.push_back(chain.get());
    }
    std::erase_if(chains_, [](const auto& one) { return !one.second.valid(); });
    return chains;
}

}  // namespace kvmpt
