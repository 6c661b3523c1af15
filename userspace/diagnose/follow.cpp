// SPDX-License-Identifier: GPL-2.0
#include "diagnose/follow.h"

#include <csignal>
#include <functional>

#include "diagnose/sleeps.h"

namespace kvmpt {
namespace {

using Hops = std::vector<Hop>;

// Past these, time counts as unknown.
constexpr size_t deepest = 12, most_hops = 1000, most_siblings = 200;
constexpr size_t most_signals = 6, most_threads_listed = 100;

struct Part {
    Interval when;
    bool is_for_page = false;
};

// All of the stall within `covered` but its halts.
std::vector<Part> parts_of(const Stall& stall, Interval covered) {
    std::vector<Part> parts;
    u64 reached = stall.begin;
    const auto add_until = [&](u64 end, bool is_for_page) {
        const Interval when = Interval{reached, end}.within(covered);
        reached = std::max(reached, end);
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
            reached = std::max(reached, stretch.end);
        else
            add_until(stretch.end, stretch.is_for_page);
    }
    add_until(stall.end, false);
    return parts;
}

bool is_same_way(const Hop& one, const Hop& other) {
    const auto way = [](const Hop& hop) {
        return std::tie(hop.tid, hop.kind, hop.stack_key, hop.sleep, hop.end, hop.other, hop.name,
                        hop.limit, hop.on, hop.blocker);
    };
    return way(one) == way(other);
}

Hop::Sleep sleep_of(const Span& span) {
    switch (span.state) {
        case ThreadState::asleep_for_io: return Hop::Sleep::io;
        case ThreadState::asleep_on_futex: return Hop::Sleep::futex;
        case ThreadState::asleep_on_kernel_lock:
        case ThreadState::asleep_on_lock: return Hop::Sleep::lock;
        default: return Hop::Sleep::plain;
    }
}

Hop::End end_of(const Span& sleep) {
    switch (sleep.ended_by.kind) {
        case Resource::Kind::none: return Hop::End::not_yet;
        case Resource::Kind::thread: return Hop::End::task;
        // Its sender broke the sleep off, and is not what it was for.
        case Resource::Kind::signal: return Hop::End::signal;
        case Resource::Kind::timer: return Hop::End::timer;
        case Resource::Kind::disk:
            return sleep.was_disk_prompt ? Hop::End::prompt_disk : Hop::End::disk;
        case Resource::Kind::irq: return Hop::End::irq;
        case Resource::Kind::network: return Hop::End::network;
        default: return Hop::End::interrupt;
    }
}

// A trace buffer holds no more of a busy CPU.
void keep_latest_runs(std::vector<Hop::Run>& runs) {
    constexpr size_t most_runs = 64;
    u64 room = 100 * millisecond;
    auto first = runs.end();
    while (first != runs.begin() && room && size_t(runs.end() - first) < most_runs) {
        --first;
        first->begin = first->end - std::min(room, first->end - first->begin);
        room -= first->end - first->begin;
    }
    runs.erase(runs.begin(), first);
}

// A timeline shows no finer gaps, and hardly any hop with so small a share.
void coarsen(std::vector<Interval>& spans, u64 time, u64 whole_time) {
    constexpr u64 steps = 100;
    coalesce(spans, steps * time < whole_time ? whole_time : whole_time / steps);
}

class Follower {
public:
    Follower(const Stall& stall, const Scope& scope, const Timeline& timeline, Reach& reach)
        : stall_(stall), scope_(scope), timeline_(timeline), reach_(reach) {}

    Chain run() {
        const std::vector<Part> parts = parts_of(stall_, scope_.covered);
        if (parts.empty()) return {};
        whole_ = {parts.front().when.begin, parts.back().when.end};
        find_signals();
        find_reasons_to_pause();
        for (const Part& part : parts) {
            if (stall_.io())
                follow_request(part.when);
            else if (part.is_for_page)
                follow_pages(part.when, chain_.hops);
            else
                follow(stall_.tid, part.when, chain_.hops);
        }
        if (scope_.snapshot_time && stall_.ending == Exit::Ending::open) list_threads();
        for (Hops* hops : {&chain_.hops, &chain_.signals, &chain_.threads})
            for_each_hop(*hops, [&](Hop& hop) { complete(hop); });
        chain_.files = timeline_.files;
        return std::move(chain_);
    }

private:
    void reach(const Resource& resource, Interval when) {
        Interval& hull = reach_.try_emplace(resource, when).first->second;
        hull = hull.with(when);
    }

    std::vector<Hold> holders(const Resource& resource, Interval when) {
        reach(resource, when);
        return timeline_.holders(resource, when);
    }

    // Adds time to the hop of this way. The reference holds until `hops` next grows.
    Hop& charge(Hops& hops, Hop way, Interval when) {
        if (way.tid) reach({Resource::Kind::thread, way.tid}, when);
        auto hop = std::ranges::find_if(hops, std::bind_front(is_same_way, std::cref(way)));
        if (hop == hops.end() && way.kind != Hop::Kind::unknown &&
            (hop_count_ >= most_hops || hops.size() >= most_siblings))
            return charge(hops, {}, when);
        if (hop == hops.end()) {
            hop = hops.insert(hop, std::move(way));
            ++hop_count_;
        }
        hop->time += when.length();
        hop->spans.push_back(when);
        ++hop->count;
        return *hop;
    }

    u32 index_of(const Stack& stack) {
        const auto [known, is_new] = stack_indices_.try_emplace(stack, chain_.stacks.size());
        if (is_new) chain_.stacks.push_back(stack);
        return known->second;
    }

    [[nodiscard]] bool is_on_path(u32 tid) const { return std::ranges::count(path_, tid); }

    void follow(u32 tid, Interval when, Hops& into) {
        if (is_on_path(tid) || path_.size() >= deepest || steps_ > most_steps) {
            charge(into, {.tid = tid}, when);
            return;
        }
        steps_ += timeline_.events_around(tid, when).size();
        path_.push_back(tid);
        for (const Span& span : timeline_.spans(tid, when)) add_span(tid, span, into);
        path_.pop_back();
    }

    void add_span(u32 tid, const Span& span, Hops& into) {
        using enum Hop::Kind;
        const auto add = [&](Hop::Kind kind, u32 other = 0) {
            const Limit& limit = find_or_empty(timeline_.limits, span.on);
            charge(into, {.kind = kind, .tid = tid, .other = other, .limit = limit}, span.when);
        };
        switch (span.state) {
            case ThreadState::unknown: charge(into, {.tid = tid}, span.when); break;
            case ThreadState::running: add_run(tid, span.cpu, span.when, into); break;
            case ThreadState::ready: add_wait_for_cpu(tid, span, into); break;
            case ThreadState::throttled: add(throttled); break;
            case ThreadState::frozen: add(frozen); break;
            case ThreadState::traced: add(traced, u32(span.on.token)); break;
            case ThreadState::stopped: charge(into, stop_of(tid, span), span.when); break;
            case ThreadState::asleep_on_kernel_lock:
            case ThreadState::asleep_on_lock: add_wait_for_lock(tid, span, into); break;
            default: add_sleep(tid, span, into); break;
        }
    }

    void add_run(u32 tid, u16 cpu, Interval when, Hops& into) {
        const auto run_until = [&](u64 end) {
            if (end <= when.begin) return;
            charge(into, {.kind = Hop::Kind::running, .tid = tid}, {when.begin, end})
                .runs.push_back({cpu, when.begin, end});
        };
        const std::vector<LongInterrupt>& interrupts = timeline_.thread(tid).interrupts;
        auto next = std::ranges::upper_bound(interrupts, when.begin, {}, &LongInterrupt::time);
        for (; tid && next != interrupts.end(); ++next) {
            const Interval part = Interval{next->time - next->length, next->time}.within(when);
            if (!part.length()) break;
            run_until(part.begin);
            const std::string& name = find_or_empty(timeline_.names, next->handler);
            charge(into, {.kind = Hop::Kind::interrupted, .tid = tid, .name = name}, part);
            when.begin = part.end;
        }
        run_until(when.end);
    }

    // Those on the CPU that it was queued on count, and not those on the one that it got.
    void add_wait_for_cpu(u32 tid, const Span& span, Hops& into) {
        if (span.is_cost_of_waking) {
            charge(into, {.kind = Hop::Kind::waking, .tid = tid}, span.when);
            return;
        }
        Hop& hop = charge(into, {.kind = Hop::Kind::ready, .tid = tid}, span.when);
        for (const Hold& hold : holders({Resource::Kind::cpu, span.cpu}, span.when)) {
            if (hold.tid)
                add_run(*hold.tid, span.cpu, hold.when, hop.behind);
            else
                charge(hop.behind, {}, hold.when);
        }
    }

    Hop stop_of(u32 tid, const Span& span) {
        Hop way{.kind = Hop::Kind::stopped, .tid = tid};
        const Resource process{Resource::Kind::process, 0, timeline_.thread(tid).task.pid};
        reach(process, span.when);
        for (const ResourceEvent& sent : find_or_empty(timeline_.resources, process)) {
            if (sent.time > span.when.begin || sent.signal < SIGSTOP || sent.signal > SIGTTOU)
                break;
            way.other = sent.tid;
            way.name = std::string("SIG") + sigabbrev_np(int(sent.signal));
        }
        return way;
    }

    // Different callers can share a call site, so a hop has the stack of its longest sleep.
    void choose_stack(Hop& hop, const Span& span, Interval when) {
        if (hop.samples.empty() ? hop.count > 1 : hop.samples[0].time >= when.length()) return;
        const Stack stack = sleeps_.stack_of_sleep(hop.tid, span.site, when.end);
        if (stack != Stack()) hop.samples = {{index_of(stack), when.length()}};
    }

    Hop& charge_sleep(u32 tid, const Span& span, Hop way, Interval when, Hops& into) {
        way.kind = Hop::Kind::asleep;
        way.tid = tid;
        way.sleep = sleep_of(span);
        way.stack_key = sleeps_.stack_key_of(tid, span);
        if (tid == stall_.tid && way.sleep == Hop::Sleep::futex && first_signal_ < when.begin)
            way.other = chain_.signals.front().tid;
        Hop& hop = charge(into, std::move(way), when);
        if (hop.kind == Hop::Kind::asleep) choose_stack(hop, span, when);
        return hop;
    }

    // A local peer's packet is received on its sender's CPU.
    [[nodiscard]] bool is_ended_by_peer(const Span& span, const Blocker& blocker) const {
        return span.ended_by.kind == Resource::Kind::network && blocker.holder_pid &&
               timeline_.thread(u32(span.ended_by.token)).task.pid == blocker.holder_pid;
    }

    void add_sleep(u32 tid, const Span& span, Hops& into) {
        Hop way{.end = end_of(span),
                .name = find_or_empty(timeline_.names, span.ended_by),
                .blocker = sleeps_.blocker_of(tid, span)};
        if (is_ended_by_peer(span, way.blocker)) way.end = Hop::End::task;
        Hop& hop = charge_sleep(tid, span, way, span.when, into);
        const u32 holder = hop.sleep == Hop::Sleep::lock ? 0 : hop.blocker.holder;
        const u32 next = hop.end == Hop::End::task ? u32(span.ended_by.token) : holder;
        if (next && hop.blocker.kind != Blocker::Kind::frozen_files)
            follow(next, span.when, hop.behind);
    }

    // Whoever releases the lock has held it since the one before did, be it to another waiter.
    void add_wait_for_lock(u32 tid, Span span, Hops& into) {
        const Blocker lock = sleeps_.blocker_of(tid, span);
        for (const Hold& hold : holders(span.on, span.when)) {
            const bool is_guess = !hold.tid && lock.detail == last_reader;
            u32 holder = hold.tid.value_or(lock.holder ? lock.holder : span.holder);
            if (is_guess && is_on_path(holder)) holder = 0;
            span.when = hold.when;
            if (!holder) return add_sleep(tid, span, into);

            const bool is_deadlock = !hold.tid && is_on_path(holder);
            const Hop way{.end = is_deadlock ? Hop::End::deadlock : Hop::End::task,
                          .other = is_deadlock ? holder : 0,
                          .blocker = {lock.kind, lock.name, is_guess ? last_reader : ""}};
            Hop& hop = charge_sleep(tid, span, way, hold.when, into);
            if (hop.end == Hop::End::task) follow(holder, hold.when, hop.behind);
        }
    }

    Blocker sighted_at(const Resource& resource, Interval when) {
        reach(resource, when);
        return usual_blocker(
            find_or_empty(timeline_.sightings, resource),
            [&](const Sighting& one) { return when.meets({one.since, one.time}); });
    }

    // The vCPU's own wake-ups are its guest's ticks. What it waits for is KVM's worker.
    void follow_pages(Interval when, Hops& into) {
        path_.push_back(stall_.tid);
        for (const Hold& hold : holders({Resource::Kind::page, stall_.tid, stall_.pid}, when)) {
            const u32 worker = hold.tid.value_or(
                sighted_at({Resource::Kind::page, 0, stall_.pid}, hold.when).holder);
            const Hop::End end = worker ? Hop::End::task : Hop::End::not_yet;
            Hop& hop =
                charge(into, {.kind = Hop::Kind::page, .tid = stall_.tid, .end = end}, hold.when);
            if (hop.end == Hop::End::task) follow(worker, hold.when, hop.behind);
        }
        path_.pop_back();
    }

    void follow_request(Interval covered) {
        for (const IoWait& wait : stall_.io()->waits) {
            const Interval when = wait.when.within(covered);
            if (!when.length()) continue;
            Hop way{.kind = Hop::Kind::request, .name = wait.name, .on = wait.on};
            if (wait.fd)
                way.blocker = sighted_at({Resource::Kind::file, *wait.fd, stall_.pid}, when);
            // The request's own probes know those two for sure.
            const bool is_other =
                (wait.on == IoWait::On::io_limit && way.blocker.kind != Blocker::Kind::io_limit) ||
                (wait.on == IoWait::On::frozen_files &&
                 way.blocker.kind != Blocker::Kind::frozen_files);
            if (is_other) way.blocker = {};
            Hop& hop = charge(chain_.hops, way, when);
            const u32 next = wait.tid ? wait.tid : hop.blocker.holder;
            if (hop.kind == Hop::Kind::request && next) follow(next, when, hop.behind);
        }
    }

    // A request that fails after the pause has begun is not why it began.
    void find_reasons_to_pause() {
        const Resource vmm{Resource::Kind::process, 0, stall_.pid};
        const u64 paused_at = first_signal_ == forever ? whole_.begin : first_signal_;
        for (const Sighting& one : find_or_empty(timeline_.sightings, vmm)) {
            const bool is_failure = one.blocker.kind == Blocker::Kind::failed_request;
            const Interval when = is_failure ? Interval{with_lead(paused_at), paused_at} : whole_;
            if (!when.meets({one.time, one.time})) continue;
            reach(vmm, when);
            chain_.of_vmm.push_back(one.blocker);
        }
    }

    // A VMM gets a vCPU out of its guest with a signal.
    void find_signals() {
        const Resource target{Resource::Kind::signal, stall_.tid, stall_.pid};
        const Interval when{std::max(with_lead(whole_.begin), stall_.guest_since), whole_.end};
        reach(target, when);
        Hops& signals = chain_.signals;
        for (const ResourceEvent& sent : find_or_empty(timeline_.resources, target)) {
            const Interval moment{sent.time, sent.time};
            if (sent.tid == stall_.tid || !when.meets(moment)) continue;
            const bool is_new_thread = !std::ranges::count(signals, sent.tid, &Hop::tid);
            const Hop way{.kind = Hop::Kind::signal, .tid = sent.tid, .stack_key = sent.site.user};
            Hop& signal = charge(signals, way, moment);
            if (signal.count > 1) continue;
            first_signal_ = std::min(first_signal_, sent.time);
            const StackEvent wanted{sent.time, StackEvent::Kind::signal, sent.site};
            if (const Stack* stack =
                    sleeps_.nearest_stack(sent.tid, wanted, [](auto&...) { return true; }))
                signal.samples.push_back({index_of(*stack)});
            if (is_new_thread) follow(sent.tid, whole_.within({sent.time, forever}), signal.behind);
            // Such as the time after the thread's end.
            std::erase_if(signal.behind,
                          [](const Hop& hop) { return hop.kind == Hop::Kind::unknown; });
            if (signals.size() >= most_signals) return;
        }
    }

    void list_threads() {
        for (const u32 tid : timeline_.threads_of(stall_.pid)) {
            Hops standing;
            follow(tid, {scope_.snapshot_time - 1, scope_.snapshot_time}, standing);
            if (standing.empty() || standing.front().kind == Hop::Kind::unknown) continue;
            chain_.threads.push_back(std::move(standing.front()));
            if (chain_.threads.size() >= most_threads_listed) return;
        }
    }

    // Each sample stands for the running time since the one before. A hole of more than half is
    // no time of the sample after it: interrupts were off, or nothing was sampled.
    void add_samples(Hop& hop) {
        const auto is_hole = [&](u64 gap) {
            return gap > hop.time / 2 && gap > scope_.unsampled_lead;
        };
        std::map<u32, u64> times;  // by stack
        u64* last = nullptr;
        auto run = hop.runs.begin();
        u64 before_run = 0, reached = 0;
        for (const StackEvent& sample : timeline_.thread(hop.tid).stacks) {
            if (sample.kind != StackEvent::Kind::sample) continue;
            for (; run != hop.runs.end() && run->end < sample.time; ++run)
                before_run += run->end - run->begin;
            if (run == hop.runs.end()) break;
            if (sample.time < run->begin) continue;
            const u64 position = before_run + sample.time - run->begin;
            if (position <= reached) continue;
            const u64 gap = position - std::exchange(reached, position);
            if (is_hole(gap)) continue;
            last = &times[index_of(timeline_.stacks[sample.stack])];
            *last += gap;
        }
        if (last && !is_hole(hop.time - reached)) *last += hop.time - reached;
        for (const auto& [stack, time] : times) hop.samples.push_back({stack, time});
    }

    // The recorder saves no trace of its own, since that would make it hold the CPU longer.
    [[nodiscard]] bool is_worth_its_trace(const Hop& hop) const {
        const bool is_recorder = timeline_.thread(hop.tid).task.pid == scope_.recorder_pid;
        return hop.tid && hop.tid != stall_.tid && !is_recorder &&
               is_notable_part(hop.time, chain_.time());
    }

    // Raising a weight is what ends many a stall, so that of its middle counts.
    [[nodiscard]] Task task_of(u32 tid) const {
        const Timeline::Thread& thread = timeline_.thread(tid);
        CpuWeight weight = thread.weights.empty() ? CpuWeight() : thread.weights.front();
        for (const CpuWeight& one : thread.weights)
            if (one.time <= whole_.begin + whole_.length() / 2) weight = one;
        const bool has_nice_value =
            !thread.task.is_real_time() && !Task{0, weight.priority}.is_real_time();
        return {thread.task.pid, has_nice_value ? weight.priority : thread.task.priority,
                find_or_empty(timeline_.limits, weight.cgroup),
                find_or_empty(timeline_.limits, thread.swapped_by)};
    }

    void complete(Hop& hop) {
        if (hop.kind == Hop::Kind::running && hop.tid) add_samples(hop);
        if (hop.kind == Hop::Kind::asleep && !hop.samples.empty()) hop.samples[0].time = hop.time;
        if (!is_worth_its_trace(hop)) hop.runs.clear();
        keep_latest_runs(hop.runs);
        coarsen(hop.spans, hop.time, whole_.length());
        for (const u32 tid : {hop.other, hop.blocker.actor.pid})
            if (tid) reach({Resource::Kind::thread, tid}, {forever, 0});
        for (const u32 tid : {hop.tid, hop.other})
            if (tid) chain_.tasks[tid] = task_of(tid);
    }

    const Stall& stall_;
    const Scope& scope_;
    const Timeline& timeline_;
    Reach& reach_;
    Chain chain_;
    Interval whole_;
    std::vector<u32> path_;  // the threads that wait for the one being followed, and that one
    std::map<Stack, u32> stack_indices_;
    size_t hop_count_ = 0, steps_ = 0;
    Sleeps sleeps_{timeline_, stall_.without_idle_ends().begin, steps_};
    u64 first_signal_ = forever;
};

}  // namespace

Chain follow(const Stall& stall, const Scope& scope, const Timeline& timeline, Reach& reach) {
    return Follower(stall, scope, timeline, reach).run();
}

}  // namespace kvmpt
