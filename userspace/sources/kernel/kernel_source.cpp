// SPDX-License-Identifier: GPL-2.0
#include "sources/kernel/kernel_source.h"

#include <fmt/format.h>

#include <csignal>
#include <cstring>

#include "sources/kernel/names.h"

namespace kvmpt {
namespace {

static_assert(u8(ThreadState::asleep) == PROBE_ASLEEP && u8(ThreadState::frozen) == PROBE_FROZEN);
static_assert(u8(ThreadState::asleep_on_frozen_files) == PROBE_ASLEEP_ON_FROZEN_FILES);

// About 50 MB. Past it, the busiest lists lose their older part.
constexpr size_t most_entries = 1'000'000;
// Those that matter are told of again and again.
constexpr size_t most_limits = 4096, most_pages = 65536;
// Of one thread, file or process.
constexpr size_t most_sightings = 256;

template <typename Item>
void insert_in_order(std::vector<Item>& items, const Item& item) {
    auto later = items.end();
    while (later != items.begin() && later[-1].time > item.time) --later;
    items.insert(later, item);
}

Resource waited_on(const probe_event& event) {
    const u64 token = event.standing.object;
    switch (event.state) {
        case PROBE_THROTTLED:
        case PROBE_FROZEN: return {Resource::Kind::cgroup, token};
        case PROBE_ASLEEP_ON_FUTEX: return {Resource::Kind::futex, token, event.pid};
        case PROBE_ASLEEP_ON_LOCK: return {Resource::Kind::lock, token, event.pid};
        case PROBE_ASLEEP_ON_KERNEL_LOCK: return {Resource::Kind::kernel_lock, token};
        case PROBE_ASLEEP_ON_FROZEN_FILES: return {Resource::Kind::frozen_files, token};
        case PROBE_TRACED: return {Resource::Kind::thread, token};
        default: return {};
    }
}

Resource waker_of(const probe_event& event) {
    using Kind = Resource::Kind;
    switch (event.source) {
        case PROBE_BY_TASK: return {event.other ? Kind::thread : Kind::interrupt, event.other};
        case PROBE_BY_TIMER: return {Kind::timer};
        case PROBE_BY_DISK: return {Kind::disk, event.detail};
        case PROBE_BY_IRQ: return {Kind::irq, event.detail};
        case PROBE_BY_NETWORK: return {Kind::network, event.other};
        case PROBE_BY_SIGNAL: return {Kind::signal};
        case PROBE_BY_KILL: return {};  // what it waited for never came
        default: return {Kind::interrupt};
    }
}

ThreadEvent thread_event(const probe_event& event, ThreadEvent::Kind kind) {
    return {event.time,      kind,           ThreadState(event.state),
            event.cpu,       event.switches, {event.standing.user_site, event.standing.kernel_site},
            waited_on(event)};
}

// In cgroup v2's terms, where 100 is usual.
std::vector<u32> weights_of(const probe_cgroup& cgroup) {
    constexpr u32 usual_weight = 100, usual_shares = 1024;
    std::vector<u32> weights;
    if (cgroup.levels > PROBE_CGROUP_LEVELS) return {};
    for (u32 level = cgroup.levels; level-- > 0;)
        weights.push_back((cgroup.shares[level] * usual_weight + usual_shares / 2) / usual_shares);
    return weights;
}

Limit limit_of(const probe_cgroup& cgroup) {
    using enum Limit::Kind;
    const auto [first, second] = cgroup.limits;
    if (cgroup.controller == PROBE_CPU) return {cpu, path_of(cgroup), first, second};
    if (cgroup.controller == PROBE_FREEZER) return {freeze, path_of(cgroup)};
    if (cgroup.controller == PROBE_CPU_WEIGHT)
        return {cpu_weight, path_of(cgroup), 0, 0, weights_of(cgroup)};
    if (cgroup.controller == PROBE_HOST_MEMORY) return {host_memory};
    if (cgroup.controller == PROBE_RECLAIMER) return {reclaimer, text_in(cgroup.names[0])};
    return {first < second ? memory_high : memory_max, path_of(cgroup),
            std::min(first, second) * page_size};
}

}  // namespace

KernelSource::KernelSource(Probes& probes, Clock clock)
    : probes_(probes), clock_(std::move(clock)) {
    correct_clock();
}

void KernelSource::correct_clock() {
    const auto [offset, error] = clock_.offset();
    clock_map_.correct(clock_.now(), offset, error);
}

void KernelSource::read_events(u64 since) {
    if (!reading_since_) {
        reading_since_ = clock_map_.to_monotonic(since);
        set_known_since(since);
    }
    probes_.read_events(*reading_since_, *this);
    read_until_ = clock_.now();
    // One CPU's events come after another's, and putting each in its place would be quadratic.
    std::ranges::stable_sort(arrivals_, {}, &probe_event::time);
    for (const probe_event& event : std::exchange(arrivals_, {})) take(event);
    for (const auto& [cpu, running] : std::exchange(running_, {})) take(cpu, running);
}

u64 KernelSource::snapshot(u32 pid) {
    probes_.snapshot_stacks(pid, *this);
    return clock_.now();
}

void KernelSource::add(u32 tid, u32 pid, const ThreadEvent& event) {
    if (!tid) return;
    Timeline::Thread& thread = thread_of(tid);
    thread.task.pid = pid;
    insert_in_order(thread.events, event);
    ++entries_;
}

Timeline::Thread& KernelSource::thread_of(u32 tid) {
    const auto [entry, is_new] = timeline_.threads.try_emplace(tid);
    if (is_new) entry->second.known_since = discarded_until_;
    return entry->second;
}

CpuHistory& KernelSource::history_of(u16 cpu) {
    const u64 known_since = std::max(timeline_.known_since, discarded_until_);
    return timeline_.cpus.try_emplace(cpu, CpuHistory{.known_since = known_since}).first->second;
}

void KernelSource::add_switch(const probe_event& event) {
    add(event.tid, event.pid, thread_event(event, ThreadEvent::Kind::switch_out));
    add(event.other, event.other_pid,
        {event.time, ThreadEvent::Kind::switch_in, ThreadState::running, event.cpu,
         event.other_switches});
    if (event.other) thread_of(event.other).task.priority = int(event.detail);
    insert_in_order(history_of(event.cpu).switches,
                    {.time = event.time,
                     .from = event.tid,
                     .to = event.other,
                     .is_throttling = event.state == PROBE_THROTTLED});
}

void KernelSource::add_wake_up(const probe_event& event) {
    ThreadEvent wake_up = thread_event(event, ThreadEvent::Kind::wake_up);
    wake_up.by = waker_of(event);
    if (event.source == PROBE_BY_DISK) wake_up.in_disk = event.other_pid;
    add(event.tid, event.pid, wake_up);
    if (event.source == PROBE_BY_NETWORK) return;
    // A waker that has run all along has no other event, and one may lack its last.
    const std::vector<ThreadEvent>& wakers = timeline_.thread(event.other).events;
    if (wakers.empty() || wakers.back().switches != event.other_switches)
        add(event.other, event.other_pid,
            {event.time, ThreadEvent::Kind::snapshot, ThreadState::running, u16(event.detail),
             event.other_switches});
    const bool is_by_sibling = event.source == PROBE_BY_TASK && event.other_pid == event.pid;
    const bool is_by_task = wake_up.by.kind == Resource::Kind::thread;
    if ((wake_up.on.kind == Resource::Kind::lock && is_by_sibling) ||
        (wake_up.on.kind == Resource::Kind::kernel_lock && is_by_task))
        insert_in_order(timeline_.resources[wake_up.on], {event.time, event.other});
    if (event.source == PROBE_BY_KILL)
        insert_in_order(timeline_.resources[{Resource::Kind::process, 0, event.pid}],
                        {event.time, event.other, SIGKILL});
}

void KernelSource::add_signal(const probe_event& event) {
    const bool stops = event.detail >= SIGSTOP && event.detail <= SIGTTOU;
    const Resource target = stops ? Resource{Resource::Kind::process, 0, event.pid}
                                  : Resource{Resource::Kind::signal, event.tid, event.pid};
    insert_in_order(timeline_.resources[target],
                    {event.time, event.other, event.detail, {event.standing.user_site}});
}

void KernelSource::take(probe_event event) {
    event.time = clock_map_.to_recording(event.time);
    switch (event.type) {
        case PROBE_SWITCH: add_switch(event); break;
        case PROBE_WAKE: add_wake_up(event); break;
        case PROBE_SIGNAL: add_signal(event); break;
        case PROBE_MOVE:
            add(event.tid, event.pid, thread_event(event, ThreadEvent::Kind::migration));
            break;
        case PROBE_SNAPSHOT:
            add(event.tid, event.pid, thread_event(event, ThreadEvent::Kind::snapshot));
            break;
        case PROBE_LONG_HANDLER:
            insert_in_order(thread_of(event.tid).interrupts,
                            {event.time,
                             event.detail * microsecond,
                             {Resource::Kind::handler, event.standing.object}});
            break;
        case PROBE_IN_GROUP: add_weight(event); break;
        case PROBE_SWAPPED:
            thread_of(event.tid).swapped_by = {Resource::Kind::cgroup, event.standing.object};
            break;
        default: add_page_event(event); break;
    }
    if (event.state == PROBE_THROTTLED) throttlings_[event.pid] = event.time;
    if (++entries_ > most_entries) trim();
}

void KernelSource::add_weight(const probe_event& event) {
    constexpr size_t most_weights = 16;
    const CpuWeight now{
        event.time, {Resource::Kind::cgroup, event.standing.object}, int(event.detail)};
    std::vector<CpuWeight>& all = thread_of(event.tid).weights;
    if (!all.empty() && all.back().cgroup == now.cgroup && all.back().priority == now.priority)
        return;
    if (all.size() >= most_weights) all.erase(all.begin());
    all.push_back(now);
}

void KernelSource::add_page_event(const probe_event& event) {
    if (page_waiters_.size() > most_pages) page_waiters_.clear();
    if (event.type == PROBE_PAGE_ASKED)
        page_waiters_[event.standing.object].insert({Resource::Kind::page, event.tid, event.pid});
    else if (const auto waiters = page_waiters_.extract(event.standing.object))
        for (const Resource& pages : waiters.mapped())
            insert_in_order(timeline_.resources[pages], {event.time, event.tid});
}

void KernelSource::take(u16 cpu, const probe_cpu& running) {
    if (!running.is_known) return;
    history_of(cpu).running = running.tid;
    if (running.tid) thread_of(running.tid).task = {running.pid, int(running.priority)};
}

void KernelSource::on_stack(RawStack stack) {
    probe_capture& head = stack.head;
    head.time = clock_map_.to_recording(head.time);
    if (stack.lock_holder)
        add(head.tid, head.pid,
            {.time = head.time,
             .kind = ThreadEvent::Kind::snapshot,
             .state = ThreadState::asleep_on_lock,
             .switches = u16(head.switches),
             .site = {head.user_site, head.kernel_site},
             .by = {Resource::Kind::thread, stack.lock_holder}});
    stacks_.add(std::move(stack));
}

void KernelSource::on_cgroup(const probe_cgroup& cgroup) {
    if (timeline_.limits.size() >= most_limits) timeline_.limits.clear();
    timeline_.limits[{Resource::Kind::cgroup, cgroup.id}] = limit_of(cgroup);
}

void KernelSource::add_sighting(const Resource& of, Sighting sighting) {
    std::vector<Sighting>& all = timeline_.sightings[of];
    const bool is_same_wait = !all.empty() && all.back().switches == sighting.switches;
    const bool is_of_process = of.kind == Resource::Kind::process;
    if (is_same_wait && all.back().blocker == sighting.blocker && !is_of_process) {
        all.back().time = sighting.time;
        return;
    }
    sighting.since = is_same_wait ? all.back().time : sighting.time;
    // Every other one goes, so that the rest still cover the whole stall.
    if (all.size() >= most_sightings)
        std::erase_if(all, [index = 0](const Sighting&) mutable { return index++ % 2; });
    insert_in_order(all, sighting);
}

void KernelSource::on_sighting(const Resource& of, Sighting sighting) {
    sighting.time = clock_map_.to_recording(sighting.time);
    if (sighting.blocker.holder_pid) holders_.insert(sighting.blocker.holder_pid);
    add_sighting(of, std::move(sighting));
}

void KernelSource::add_failure(u32 pid, const FailedRequest& failure) {
    const std::string error =
        fmt::format("{} ({})", strerrordesc_np(failure.error), strerrorname_np(failure.error));
    add_sighting(
        {Resource::Kind::process, 0, pid},
        {.time = failure.time, .blocker = {Blocker::Kind::failed_request, failure.file, error}});
}

void KernelSource::set_known_since(u64 time) {
    timeline_.known_since = std::max(timeline_.known_since, time);
    for (auto& [number, cpu] : timeline_.cpus) cpu.known_since = std::max(cpu.known_since, time);
}

// The threads that matter to a long stall are mostly quiet ones, and they keep all.
void KernelSource::trim() {
    for (size_t longest = most_entries / 4; entries_ > most_entries / 2; longest /= 2) {
        entries_ = 0;
        // Returns the time of the last item that went, or 0.
        const auto cut = [&]<typename Item>(std::vector<Item>& items) -> u64 {
            entries_ += std::min(items.size(), longest);
            if (items.size() <= longest) return 0;
            const auto first = items.end() - i64(longest);
            const u64 time = first[-1].time;
            items = std::vector<Item>(first, items.end());
            return time;
        };
        for (auto& [tid, thread] : timeline_.threads) {
            thread.known_since = std::max(thread.known_since, cut(thread.events));
            cut(thread.interrupts);
        }
        for (auto& [number, cpu] : timeline_.cpus)
            cpu.known_since = std::max(cpu.known_since, cut(cpu.switches));
        for (auto& [resource, events] : timeline_.resources) cut(events);
    }
}

void KernelSource::forget_events_before(u64 time, const std::set<u32>& kept_pids) {
    entries_ = 0;
    const auto cut = [&]<typename Item>(std::vector<Item>& items, u32 pid) {
        if (!kept_pids.contains(pid))
            items.erase(items.begin(), std::ranges::lower_bound(items, time, {}, &Item::time));
        entries_ += items.size();
    };
    for (auto& [tid, thread] : timeline_.threads) {
        cut(thread.events, thread.task.pid);
        cut(thread.interrupts, thread.task.pid);
    }
    for (auto& [number, cpu] : timeline_.cpus) cut(cpu.switches, 0);
    for (auto& [resource, events] : timeline_.resources) cut(events, resource.pid);
    std::erase_if(timeline_.threads, [](const auto& one) {
        return one.second.events.empty() && one.second.interrupts.empty();
    });
    std::erase_if(timeline_.resources, [](const auto& one) { return one.second.empty(); });
    std::erase_if(throttlings_, [&](const auto& one) { return one.second < time; });
}

void KernelSource::forget_before(u64 time, const std::set<u32>& kept_pids) {
    stacks_.forget_before(time, kept_pids);
    for (auto& [of, sightings] : timeline_.sightings)
        if (!kept_pids.contains(of.pid))
            std::erase_if(sightings, [&](const Sighting& one) { return one.time < time; });
    std::erase_if(timeline_.sightings, [](const auto& one) { return one.second.empty(); });
    forget_events_before(reading_since_ ? time : forever, kept_pids);
    if (reading_since_) set_known_since(time);
}

void KernelSource::pause(const std::set<u32>& kept_pids) {
    if (!std::exchange(reading_since_, {})) return;
    discarded_until_ = read_until_;
    forget_events_before(forever, kept_pids);
    timeline_.cpus.clear();
    page_waiters_.clear();
}

}  // namespace kvmpt
