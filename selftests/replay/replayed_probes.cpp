// SPDX-License-Identifier: GPL-2.0
#include "replayed_probes.h"

namespace kvmpt::replay {
namespace {

// The recording's clock begins with the TSC, before CLOCK_MONOTONIC does.
constexpr u64 head_start = 1234 * millisecond;
// The most that NTP steers a clock by.
constexpr double most_drift = 500e-6;
constexpr u64 reading_error = 2 * microsecond;
// One in so many events or stacks is missed, and one in so many readings finds a ring overrun.
constexpr u32 for_each_miss = 50, for_each_overrun = 20;
constexpr u64 longest_own_sampling = 10 * second, longest_round = 250 * millisecond;

}  // namespace

ReplayedProbes::ReplayedProbes(std::span<const Item> items, const Capture& capture,
                               const StandInCode& code, const Faults& faults, u64 long_sleep)
    : items_(items),
      capture_(capture),
      code_(code),
      faults_(faults),
      random_(faults.seed + 1),
      long_sleep_(long_sleep) {
    if (faults.drifts) drift_ = faults.seed % 2 ? most_drift : -most_drift;
    for (const Item& item : items) {
        if (const auto* state = std::get_if<SnapshotState>(&item.what))
            snapshots_.insert({{state->event.tid, state->event.switches}, &item});
        if (const auto* stack = std::get_if<TakenStack>(&item.what); stack && stack->is_of_snapshot)
            snapshots_.insert({{stack->tid, stack->switches}, &item});
    }
}

u64 ReplayedProbes::monotonic(u64 time) const {
    return time - head_start + i64(double(time) * drift_);
}

std::pair<u64, u64> ReplayedProbes::measure_offset() {
    const u64 noise = faults_.drifts ? random_() % (2 * reading_error) - reading_error : 0;
    return {now_ - monotonic(now_) + noise, reading_error};
}

bool ReplayedProbes::is_sampled(u32 pid, u64 time) const {
    const u64 blocked = time - std::min(time, blocked_since_);
    return time < sample_until_ ||
           (pid == capture_.vmm && blocked >= long_sleep_ && blocked < longest_own_sampling);
}

bool ReplayedProbes::is_missed() { return faults_.drops_events && random_() % for_each_miss == 0; }

void ReplayedProbes::add_event(probe_event event, u64 time) {
    event.time = monotonic(time);
    if (!is_missed()) events_.push_back(event);
}

void ReplayedProbes::add_stack(const TakenStack& taken, u64 time) {
    if (is_missed()) return;
    stacks_.push_back(code_.raw_stack(taken));
    stacks_.back().head.time = monotonic(time);
}

void ReplayedProbes::take(const probe_event& event, u64 time) {
    add_event(event, time);
    Thread& thread = threads_[event.tid];
    if (event.type == PROBE_WAKE && thread.present.state != PROBE_RUNNING) {
        thread.present = event;
        thread.present.state = PROBE_READY;
    }
    if (event.type == PROBE_PAGE_ASKED) blocked_since_ = std::min(blocked_since_, time);
    if (event.type != PROBE_SWITCH) return;

    thread.present = event;
    Thread& next = threads_[event.other];
    next.present = {.tid = event.other,
                    .pid = event.other_pid,
                    .cpu = event.cpu,
                    .switches = event.other_switches,
                    .state = PROBE_RUNNING};
    // The probes describe no halt.
    if (thread.is_vcpu && event.state >= PROBE_ASLEEP && event.standing.user_site)
        blocked_since_ = time;
    if (next.is_vcpu) blocked_since_ = forever;
    running_[event.cpu] = {
        .tid = event.other, .pid = event.other_pid, .priority = event.detail, .is_known = true};
    switches_[event.cpu].push_back(
        {time, event.tid, event.other, event.pid, event.other_pid, event.state < PROBE_ASLEEP});
}

void ReplayedProbes::take(const TakenStack& taken, u64 time) {
    if (taken.is_of_snapshot || (taken.type != PROBE_SENDER && !is_sampled(taken.pid, time)))
        return;
    u64& last_sample = threads_[taken.tid].last_sample;
    if (taken.type == PROBE_SAMPLE && time < last_sample + sample_period_) return;
    if (taken.type == PROBE_SAMPLE) last_sample = time;
    add_stack(taken, time);
}

void ReplayedProbes::pass_time_until(u64 time) {
    for (now_ = time; !items_.empty() && items_[0].time <= time; items_ = items_.subspan(1)) {
        const Item& item = items_[0];
        if (const auto* event = std::get_if<probe_event>(&item.what)) take(*event, item.time);
        if (const auto* stack = std::get_if<TakenStack>(&item.what)) take(*stack, item.time);
        if (const auto* state = std::get_if<SnapshotState>(&item.what))
            if (probe_event& present = threads_[state->event.tid].present; !present.pid)
                present = state->event;
        const auto* change = std::get_if<NewPriority>(&item.what);
        if (change && running_[change->cpu].tid == change->tid)
            running_[change->cpu].priority = change->priority;
    }
}

bool ReplayedProbes::is_runnable(u32 tid) const {
    return find_or_empty(threads_, tid).present.state < PROBE_ASLEEP;
}

std::vector<ContextSwitch> ReplayedProbes::switches(u32 cpu, Interval when, u64 most) const {
    const std::vector<ContextSwitch>& all = find_or_empty(switches_, u16(cpu));
    const auto after = [&](u64 time) -> u64 {
        return std::ranges::upper_bound(all, time, {}, &ContextSwitch::time) - all.begin();
    };
    const u64 end = after(when.end), first = std::max(after(when.begin), end - std::min(end, most));
    return {all.begin() + i64(first ? first - 1 : 0), all.begin() + i64(end)};
}

std::vector<probe_event> ReplayedProbes::threads_of(u32 pid) const {
    std::vector<probe_event> found;
    for (const auto& [tid, thread] : threads_)
        if (thread.present.pid == pid && thread.present.state != PROBE_UNKNOWN)
            found.push_back(thread.present);
    return found;
}

void ReplayedProbes::sample_stacks(u64 duration, u64 period) {
    sample_until_ = now_ + duration;
    sample_period_ = period;
}

void ReplayedProbes::read_events(u64 since, Listener& into) {
    std::erase_if(events_, [&](const probe_event& event) { return event.time < since; });
    if (faults_.drops_events && !events_.empty() && random_() % for_each_overrun == 0) {
        const probe_event oldest_kept = events_[random_() % events_.size()];
        std::erase_if(events_, [&](const probe_event& event) {
            return event.cpu == oldest_kept.cpu && event.time < oldest_kept.time;
        });
        into.on_loss(oldest_kept.time);
    }
    // One CPU after the other, as from their rings.
    std::ranges::stable_sort(events_, {}, &probe_event::cpu);
    for (const probe_event& event : std::exchange(events_, {})) into.on_event(event);
    for (const auto& [cpu, running] : running_) into.on_running(cpu, running);
}

void ReplayedProbes::read_stacks(Listener& into) {
    if (!std::exchange(has_told_cgroups_, true))
        for (const auto& [id, cgroup] : capture_.cgroups) into.on_cgroup(cgroup);
    for (RawStack& stack : std::exchange(stacks_, {})) into.on_stack(std::move(stack));
    for (auto& [of, sighting] : std::exchange(sightings_, {})) into.on_sighting(of, sighting);
}

// The answers are those of the capture's latest round.
void ReplayedProbes::inspect(std::vector<Question> /*questions*/) {
    const u64 since = std::max(std::exchange(inspected_until_, now_), now_ - longest_round);
    const auto time_of = [](const auto& one) { return one.second.time; };
    const auto first = std::ranges::upper_bound(capture_.sightings, since, {}, time_of);
    for (auto next = first; next != capture_.sightings.end() && time_of(*next) <= now_; ++next)
        if (!is_missed()) sightings_.emplace_back(*next).second.time = monotonic(time_of(*next));
}

// The last one of the thread's present sleep or wait, or else the next one.
template <typename What>
const What* ReplayedProbes::snapshot_of(const probe_event& present) const {
    const What* found = nullptr;
    const auto [first, last] = snapshots_.equal_range({present.tid, present.switches});
    for (auto next = first; next != last; ++next) {
        const auto* what = std::get_if<What>(&next->second->what);
        if (what && (!found || next->second->time <= now_)) found = what;
    }
    return found;
}

void ReplayedProbes::snapshot_states(u32 pid, u32 tid) {
    for (probe_event event : threads_of(pid)) {
        if (tid && event.tid != tid) continue;
        const auto* taken = snapshot_of<SnapshotState>(event);
        const auto is_like = [&](u8 state) {
            return (event.state >= state) == (taken->event.state >= state);
        };
        if (taken && is_like(PROBE_READY) && is_like(PROBE_ASLEEP)) event = taken->event;
        event.type = PROBE_SNAPSHOT;
        add_event(event, now_);
    }
}

void ReplayedProbes::snapshot_stacks(u32 pid, Listener& into) {
    snapshot_states(pid, 0);
    for (const probe_event& event : threads_of(pid))
        if (const auto* taken = snapshot_of<TakenStack>(event);
            taken && event.state >= PROBE_ASLEEP)
            add_stack(*taken, now_);
    read_stacks(into);
}

std::string ReplayedProbes::name_of(const Resource& resource) {
    return capture_.names.contains(resource) ? capture_.names.at(resource)
                                             : code_.kernel_function(resource.token);
}

}  // namespace kvmpt::replay
