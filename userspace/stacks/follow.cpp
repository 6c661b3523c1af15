// SPDX-License-Identifier: GPL-2.0
#include "stacks/follow.h"

#include <algorithm>
#include <csignal>
#include <ranges>
#include <set>

namespace kvmpt {
namespace {

using Span = History::Span;
using Hops = std::vector<Hop>;

// Past these, time counts as unknown.
constexpr size_t deepest = 12, most_hops = 1000, most_siblings = 200;
constexpr size_t most_kicks = 6, most_threads_listed = 100;

bool is_same_way(const Hop& one, const Hop& other) {
    const auto way = [](const Hop& hop) {
        return std::tie(hop.tid, hop.kind, hop.place, hop.sleep, hop.end, hop.other, hop.name,
                        hop.limit);
    };
    return way(one) == way(other);
}

Hop::Sleep sleep_of(const Span& span) {
    switch (span.state) {
        case PROBE_ASLEEP_FOR_IO: return Hop::Sleep::io;
        case PROBE_ASLEEP_ON_FUTEX: return Hop::Sleep::futex;
        case PROBE_ASLEEP_ON_LOCK: return Hop::Sleep::lock;
        default: return Hop::Sleep::plain;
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

bool is_stop_signal(u32 signal) { return signal >= SIGSTOP && signal <= SIGTTOU; }

class Follower {
public:
    Follower(const Question& question, const History& history, const Captures& captures,
             const HostNames& names)
        : question_(question), history_(history), captures_(captures), names_(names) {}

    RawChain run() {
        Chain& chain = out_.chain;
        const Interval whole{question_.parts.front().when.begin, question_.parts.back().when.end};
        whole_time_ = whole.length();
        find_kicks(whole);
        for (const Question::Part& part : question_.parts) {
            if (part.is_for_page)
                follow_pages(part.when, chain.hops);
            else
                follow(question_.tid, part.when, chain.hops);
        }
        if (question_.standing_time) list_threads(*question_.standing_time);
        for (Hops* hops : {&chain.hops, &chain.kicks, &chain.threads})
            for_each_hop(*hops, [&](Hop& hop) { complete(hop); });
        return std::move(out_);
    }

private:
    // Adds time to the hop of this way. The reference holds until `hops` next grows.
    Hop& charge(Hops& hops, Hop way, Interval when) {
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

    u32 add_stack(Captures::Halves halves) {
        out_.stacks.push_back(std::move(halves));
        return out_.stacks.size() - 1;
    }

    [[nodiscard]] bool is_on_path(u32 tid) const { return std::ranges::count(path_, tid); }

    void follow(u32 tid, Interval when, Hops& into) {
        if (is_on_path(tid) || path_.size() >= deepest) {
            charge(into, {.tid = tid}, when);
            return;
        }
        path_.push_back(tid);
        for (const Span& span : history_.spans(tid, when)) add_span(tid, span, into);
        path_.pop_back();
    }

    void add_span(u32 tid, const Span& span, Hops& into) {
        using enum Hop::Kind;
        const Interval time = span.when;
        const u64 object = span.standing.object;
        switch (span.state) {
            case PROBE_UNKNOWN: charge(into, {.tid = tid}, time); break;
            case PROBE_RUNNING: add_run(tid, span.cpu, span.when, into); break;
            case PROBE_READY: add_wait_for_cpu(tid, span, into); break;
            case PROBE_THROTTLED:
                charge(into, {.kind = throttled, .tid = tid, .limit = captures_.limit(object)},
                       time);
                break;
            case PROBE_FROZEN:
                charge(into, {.kind = frozen, .tid = tid, .limit = captures_.limit(object)}, time);
                break;
            case PROBE_TRACED:
                charge(into, {.kind = traced, .tid = tid, .other = u32(object)}, time);
                break;
            case PROBE_STOPPED: charge(into, stop_of(tid, span), time); break;
            case PROBE_ASLEEP_ON_LOCK: add_wait_for_lock(tid, span, into); break;
            default: add_sleep(tid, span, into); break;
        }
    }

    void add_run(u32 tid, u16 cpu, Interval when, Hops& into) {
        const auto run_until = [&](u64 end) {
            if (end <= when.begin) return;
            charge(into, {.kind = Hop::Kind::running, .tid = tid}, {when.begin, end})
                .runs.push_back({cpu, when.begin, end});
        };
        const auto handlers = history_.long_handlers(tid);
        auto handler = std::ranges::upper_bound(handlers, when.begin, {}, &probe_event::time);
        for (; tid && handler != handlers.end(); ++handler) {
            const u64 began = handler->time - handler->detail * microsecond;
            const Interval part = Interval{began, handler->time}.within(when);
            if (!part.length()) break;
            run_until(part.begin);
            const std::string name = names_.kernel_function(handler->standing.object);
            charge(into, {.kind = Hop::Kind::interrupted, .tid = tid, .name = name}, part);
            when.begin = part.end;
        }
        run_until(when.end);
    }

    // Those on the CPU that it was queued on count, and not those on the one that it got.
    void add_wait_for_cpu(u32 tid, const Span& span, Hops& into) {
        if (span.is_cost_of_waking()) {
            charge(into, {.kind = Hop::Kind::waking, .tid = tid}, span.when);
            return;
        }
        Hop& hop = charge(into, {.kind = Hop::Kind::ready, .tid = tid}, span.when);
        for (const History::Turn& turn : history_.turns(span.cpu, span.when)) {
            if (turn.tid)
                add_run(*turn.tid, span.cpu, turn.when, hop.behind);
            else
                charge(hop.behind, {}, turn.when);
        }
    }

    [[nodiscard]] Hop stop_of(u32 tid, const Span& span) const {
        Hop way{.kind = Hop::Kind::stopped, .tid = tid};
        const u32 pid = history_.task(tid).pid;
        for (const probe_event& signal : history_.signals()) {
            if (signal.pid != pid || !is_stop_signal(signal.detail)) continue;
            if (signal.time > span.when.begin) break;
            way.other = signal.other;
            way.name = std::string("SIG") + sigabbrev_np(int(signal.detail));
        }
        return way;
    }

    // The kernel moves its stack at random for each system call, so one place has hundreds of
    // addresses. Those whose stacks are alike get one number.
    u64 place_of(u32 tid, const Span& span) {
        const probe_standing& standing = span.standing;
        const auto [known, is_new] =
            place_by_address_.try_emplace({tid, standing.place, standing.kernel_place});
        if (!is_new) return known->second;
        std::vector<u64> stack{standing.place};
        if (const SharedCapture kernel = captures_.of_sleep(tid, standing, span.when.end).kernel) {
            stack.push_back(kernel->head.memory_cgroup);
            std::ranges::copy(
                std::span(kernel->head.kernel) | std::views::take(kernel->head.kernel_frames),
                std::back_inserter(stack));
        }
        known->second = place_by_stack_.try_emplace(stack, place_by_stack_.size()).first->second;
        return known->second;
    }

    // Different callers can share a place, so a hop has the stack of its longest sleep.
    void choose_stack(Hop& hop, const Span& span, Interval when) {
        if (!hop.samples.empty() && hop.samples[0].time >= when.length()) return;
        if (hop.samples.empty() && hop.count > 1) return;
        Captures::Halves halves = captures_.of_sleep(hop.tid, span.standing, when.end);
        if (!halves.user) return;
        if (hop.samples.empty()) hop.samples.push_back({add_stack({})});
        hop.samples[0].time = when.length();
        out_.stacks[hop.samples[0].stack] = std::move(halves);
    }

    Hop& charge_sleep(u32 tid, const Span& span, Hop way, Interval when, Hops& into) {
        way.kind = Hop::Kind::asleep;
        way.tid = tid;
        way.sleep = sleep_of(span);
        way.place = place_of(tid, span);
        if (tid == question_.tid && way.sleep == Hop::Sleep::futex && first_kick_ < when.begin)
            way.other = out_.chain.kicks.front().tid;
        Hop& hop = charge(into, std::move(way), when);
        if (hop.kind == Hop::Kind::asleep) choose_stack(hop, span, when);
        return hop;
    }

    [[nodiscard]] Hop way_of(const std::optional<History::Waker>& waker) const {
        using enum Hop::End;
        if (!waker) return {.end = not_yet};
        switch (waker->source) {
            case PROBE_BY_TASK: return {.end = waker->tid ? task : interrupt};
            // Its sender broke the sleep off, and is not what it was for.
            case PROBE_BY_SIGNAL: return {.end = Hop::End::signal};
            case PROBE_BY_TIMER: return {.end = timer};
            case PROBE_BY_DISK: return {.end = disk, .name = names_.disk(waker->detail)};
            case PROBE_BY_IRQ: return {.end = irq, .name = names_.irq(waker->detail)};
            case PROBE_BY_NETWORK: return {.end = network};
            default: return {.end = interrupt};
        }
    }

    void add_sleep(u32 tid, const Span& span, Hops& into) {
        Hop& hop = charge_sleep(tid, span, way_of(span.waker), span.when, into);
        if (hop.end == Hop::End::task) follow(span.waker->tid, span.when, hop.behind);
    }

    // Whoever gives the lock up has held it since the one before did, be it to another waiter.
    void add_wait_for_lock(u32 tid, const Span& span, Hops& into) {
        const u32 pid = history_.task(tid).pid;
        for (Span rest = span; rest.when.length();) {
            const auto release = history_.next_release(pid, span.standing.object, rest.when.begin);
            const u32 holder =
                release ? release->second : captures_.lock_holder(tid, span.switches);
            if (!holder || history_.task(holder).pid != pid) return add_sleep(tid, rest, into);

            const Interval held = rest.when.within({0, release ? release->first : forever});
            const bool is_deadlock = !release && is_on_path(holder);
            const Hop way{.end = is_deadlock ? Hop::End::deadlock : Hop::End::task,
                          .other = is_deadlock ? holder : 0};
            Hop& hop = charge_sleep(tid, span, way, held, into);
            if (hop.end == Hop::End::task) follow(holder, held, hop.behind);
            rest.when.begin = held.end;
        }
    }

    // The vCPU's own wake-ups are its guest's ticks. What it waits for is KVM's worker.
    void follow_pages(Interval when, Hops& into) {
        const auto charge_page = [&](Hop::End end, Interval time) -> Hop& {
            return charge(into, {.kind = Hop::Kind::page, .tid = question_.tid, .end = end}, time);
        };
        std::set<u64> asked;
        path_.push_back(question_.tid);
        for (const probe_event& event : history_.page_events()) {
            const u64 page = event.standing.object;
            if (event.type == PROBE_PAGE_ASKED && event.tid == question_.tid) asked.insert(page);
            if (event.type != PROBE_PAGE_FETCHED || !asked.erase(page)) continue;
            const Interval part = when.within({0, event.time});
            if (!part.length()) continue;
            follow(event.tid, part, charge_page(Hop::End::task, part).behind);
            when.begin = part.end;
        }
        path_.pop_back();
        if (when.length()) charge_page(Hop::End::not_yet, when);
    }

    void find_kicks(Interval whole) {
        Hops& kicks = out_.chain.kicks;
        for (const probe_event& signal : history_.signals()) {
            const bool is_kick = signal.tid == question_.tid && signal.other_pid == question_.pid &&
                                 signal.other != question_.tid;
            if (!is_kick || signal.time < question_.left_guest || signal.time > whole.end) continue;
            const Hop way{
                .kind = Hop::Kind::kick, .tid = signal.other, .place = signal.standing.place};
            const bool is_new_thread = !std::ranges::count(kicks, signal.other, &Hop::tid);
            Hop& kick = charge(kicks, way, {signal.time, signal.time});
            if (kick.count > 1) continue;
            first_kick_ = std::min<u64>(first_kick_, signal.time);
            if (auto capture = captures_.of_kick(signal.other, signal.standing.place, signal.time))
                kick.samples.push_back({add_stack({.user = std::move(capture)})});
            if (is_new_thread)
                follow(signal.other, whole.within({signal.time, forever}), kick.behind);
            // Such as the time after the thread's end.
            std::erase_if(kick.behind,
                          [](const Hop& hop) { return hop.kind == Hop::Kind::unknown; });
            if (kicks.size() >= most_kicks) return;
        }
    }

    void list_threads(u64 time) {
        for (const u32 tid : history_.threads_of(question_.pid)) {
            Hops standing;
            follow(tid, {time - 1, time}, standing);
            if (standing.front().kind == Hop::Kind::unknown) continue;
            out_.chain.threads.push_back(std::move(standing.front()));
            if (out_.chain.threads.size() >= most_threads_listed) return;
        }
    }

    // Each sample stands for the running time since the one before. A hole of more than half is
    // no time of the sample after it: interrupts were off, or nothing was watching.
    void add_samples(Hop& hop) {
        const auto is_hole = [&](u64 gap) {
            return gap > hop.time / 2 && gap > question_.unsampled_lead;
        };
        auto run = hop.runs.begin();
        u64 before_run = 0, reached = 0;
        for (SharedCapture& capture : captures_.samples(hop.tid)) {
            const u64 time = capture->head.time;
            for (; run != hop.runs.end() && run->end < time; ++run)
                before_run += run->end - run->begin;
            if (run == hop.runs.end()) break;
            if (time < run->begin) continue;
            const u64 position = before_run + time - run->begin;
            if (position <= reached) continue;
            const u64 gap = position - std::exchange(reached, position);
            if (!is_hole(gap)) hop.samples.push_back({add_stack({capture, capture}), gap});
        }
        const u64 rest = hop.time - reached;
        if (!hop.samples.empty() && !is_hole(rest)) hop.samples.back().time += rest;
    }

    void complete(Hop& hop) {
        if (hop.kind == Hop::Kind::running && hop.tid) add_samples(hop);
        if (hop.kind == Hop::Kind::asleep && !hop.samples.empty()) hop.samples[0].time = hop.time;
        keep_latest_runs(hop.runs);
        coarsen(hop.spans, hop.time, whole_time_);
        for (const u32 tid : {hop.tid, hop.other})
            if (tid) out_.chain.tasks[tid] = history_.task(tid);
    }

    const Question& question_;
    const History& history_;
    const Captures& captures_;
    const HostNames& names_;
    RawChain out_;
    std::vector<u32> path_;  // the threads that wait for the one being followed, and that one
    std::map<std::tuple<u32, u32, u32>, u64> place_by_address_;
    std::map<std::vector<u64>, u64> place_by_stack_;
    size_t hop_count_ = 0;
    u64 first_kick_ = forever, whole_time_ = 0;
};

}  // namespace

RawChain follow(const Question& question, const History& history, const Captures& captures,
                const HostNames& names) {
    return Follower(question, history, captures, names).run();
}

}  // namespace kvmpt
