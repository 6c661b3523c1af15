// SPDX-License-Identifier: GPL-2.0
// Sorts the probes' events by thread and by CPU, and turns them into spans of time.
#include "stacks/history.h"

#include <algorithm>

namespace kvmpt {
namespace {

// About 50 MB. Past it, the busiest lists lose their older part.
constexpr size_t most_entries = 1'000'000;
// Less than any time slice.
constexpr u64 longest_wake_up = 1 * millisecond;

template <typename Item>
void insert_in_order(std::vector<Item>& items, const Item& item) {
    auto place = items.end();
    while (place != items.begin() && place[-1].time > item.time) --place;
    items.insert(place, item);
}

// Returns the time of the last item that went, or 0.
template <typename Item>
u64 keep_latest(std::vector<Item>& items, size_t count) {
    if (items.size() <= count) return 0;
    const auto first = items.end() - i64(count);
    const u64 time = first[-1].time;
    items = std::vector<Item>(first, items.end());
    return time;
}

}  // namespace

// Takes one thread's moments in order. Each has the thread's count of switches, so where an
// event is missing, the time is unknown and not given to what came before.
class History::Walk {
public:
    Walk(const History& history, Interval when) : history_(history), when_(when) {}

    // The first moment also says what came before it.
    void begin(const Moment& first, u64 known_since) {
        close(std::min(known_since, first.time));
        present_ = {present_.when, first.state, first.cpu, first.switches, first.standing};
        if (first.kind == Moment::Kind::came) present_.state = PROBE_READY;
        if (first.kind == Moment::Kind::left) {
            present_.state = PROBE_RUNNING;
            --present_.switches;
        }
    }

    void take(const Moment& moment) {
        switch (moment.kind) {
            case Moment::Kind::came: return on_arrival(moment);
            case Moment::Kind::left: return on_departure(moment);
            case Moment::Kind::woken: return on_wake(moment);
            case Moment::Kind::moved: return on_move(moment);
            case Moment::Kind::seen: return on_sight(moment);
        }
    }

    [[nodiscard]] bool is_done() const { return present_.when.begin >= when_.end; }
    std::vector<Span> finish() {
        close(forever);
        return std::move(spans_);
    }

private:
    void close(u64 time) {
        Span part = present_;
        part.when = Interval{present_.when.begin, time}.within(when_);
        if (part.when.length()) spans_.push_back(part);
        present_.when.begin = time;
        present_.waker.reset();
    }

    void change(const Moment& moment, u8 state) {
        close(moment.time);
        present_ = {present_.when, state, moment.cpu, moment.switches, moment.standing};
    }

    void on_arrival(const Moment& moment) {
        // The kernel can trace a wake-up just before the sleep that it ends.
        if (present_.is_asleep()) present_.state = PROBE_READY;
        if (!present_.is_ready() || present_.switches != moment.switches)
            present_.state = PROBE_UNKNOWN;
        const std::optional<u64> woken_at = std::exchange(woken_at_, {});
        present_.was_just_woken = woken_at && moment.time - *woken_at < longest_wake_up;
        change(moment, PROBE_RUNNING);
    }

    void on_departure(const Moment& moment) {
        const bool follows = u16(present_.switches + 1) == moment.switches;
        if (present_.state != PROBE_RUNNING || !follows) present_.state = PROBE_UNKNOWN;
        change(moment, moment.state);
    }

    // A sleep's kernel stack stands still only once the thread is off its CPU. And a freeze has
    // been lifted by the time of the wake-up, so what was seen before counts.
    void learn_of_sleep(const Moment& moment) {
        present_.standing.place = moment.standing.place;
        present_.standing.kernel_place = moment.standing.kernel_place;
        if (present_.state == PROBE_ASLEEP) present_.state = moment.state;
        if (!present_.standing.object) present_.standing.object = moment.standing.object;
    }

    void on_wake(const Moment& moment) {
        if (!present_.is_asleep()) return;
        if (present_.switches != moment.switches) {
            present_.state = PROBE_UNKNOWN;
        } else {
            learn_of_sleep(moment);
            if (moment.waker.source != PROBE_BY_KILL) present_.waker = moment.waker;
        }
        change(moment, PROBE_READY);
        woken_at_ = moment.time;
    }

    void on_move(const Moment& moment) {
        if (!present_.is_ready()) return;
        close(moment.time);
        present_.cpu = moment.cpu;
    }

    void on_sight(const Moment& moment) {
        const Span seen{.state = moment.state};
        if (present_.switches != moment.switches) return;
        if (present_.is_asleep() && seen.is_asleep()) learn_of_sleep(moment);
        if (!seen.is_ready()) return;
        if (present_.is_asleep()) present_.state = PROBE_READY;
        if (present_.is_ready() && present_.state != seen.state) {
            // A thread that was queued was throttled along with the one that ran.
            Moment since = moment;
            if (seen.state == PROBE_THROTTLED)
                since.time = history_.first_throttling(
                    moment.cpu, {std::max(present_.when.begin, last_sight_), moment.time});
            change(since, seen.state);
        }
        last_sight_ = moment.time;
        if (present_.state == PROBE_THROTTLED && !present_.standing.object)
            present_.standing.object = moment.standing.object;
    }

    const History& history_;
    Interval when_;
    Span present_;
    std::optional<u64> woken_at_;
    u64 last_sight_ = 0;
    std::vector<Span> spans_;
};

void History::add_moment(u32 tid, u32 pid, const Moment& moment) {
    if (!tid) return;
    Thread& thread = threads_[tid];
    thread.task.pid = pid;
    insert_in_order(thread.moments, moment);
    ++entries_;
}

void History::add_switch(const probe_event& event) {
    using enum Moment::Kind;
    add_moment(event.tid, event.pid,
               {event.time, event.standing, {}, event.cpu, event.switches, left, event.state});
    add_moment(event.other, event.other_pid,
               {event.time, {}, {}, event.cpu, event.other_switches, came, PROBE_RUNNING});
    if (event.other) threads_[event.other].task.priority = int(event.detail);
    insert_in_order(cpus_[event.cpu].switches,
                    {event.time, event.tid, event.other, event.state == PROBE_THROTTLED});
}

void History::add_wake(const probe_event& event) {
    const Waker waker{event.source, event.other, event.detail};
    add_moment(event.tid, event.pid,
               {event.time, event.standing, waker, event.cpu, event.switches, Moment::Kind::woken,
                event.state});
    // A waker that has run all along has no other event.
    if (event.other && threads_[event.other].moments.empty())
        add_moment(event.other, event.other_pid,
                   {event.time,
                    {},
                    {},
                    u16(event.detail),
                    event.other_switches,
                    Moment::Kind::seen,
                    PROBE_RUNNING});
    if (event.state == PROBE_ASLEEP_ON_LOCK && event.source == PROBE_BY_TASK &&
        event.other_pid == event.pid)
        insert_in_order(releases_[{event.pid, event.standing.object}], {event.time, event.other});
}

void History::add(const probe_event& event) {
    const Moment::Kind kind = event.type == PROBE_MOVE ? Moment::Kind::moved : Moment::Kind::seen;
    switch (event.type) {
        case PROBE_SWITCH: add_switch(event); break;
        case PROBE_WAKE: add_wake(event); break;
        case PROBE_MOVE:
        case PROBE_SEEN:
            add_moment(
                event.tid, event.pid,
                {event.time, event.standing, {}, event.cpu, event.switches, kind, event.state});
            break;
        case PROBE_SIGNAL: insert_in_order(signals_, event); break;
        case PROBE_LONG_HANDLER: insert_in_order(threads_[event.tid].long_handlers, event); break;
        default: insert_in_order(page_events_, event); break;
    }
    if (event.state == PROBE_THROTTLED) throttlings_[event.pid] = event.time;
    if (++entries_ > most_entries) trim();
}

void History::note_running(u16 cpu, const probe_cpu& running) {
    if (!running.is_known) return;
    cpus_[cpu].running = running.tid;
    if (running.tid) threads_[running.tid].task = {running.pid, int(running.priority)};
}

// The threads that matter to a long stall are mostly quiet ones, and they keep all.
void History::trim() {
    for (size_t longest = most_entries / 4; entries_ > most_entries / 2; longest /= 2) {
        entries_ = 0;
        const auto cut = [&](auto& items) {
            const u64 time = keep_latest(items, longest);
            entries_ += items.size();
            return time;
        };
        for (auto& [tid, thread] : threads_) {
            thread.trimmed_until = std::max(thread.trimmed_until, cut(thread.moments));
            cut(thread.long_handlers);
        }
        for (auto& [number, cpu] : cpus_)
            cpu.trimmed_until = std::max(cpu.trimmed_until, cut(cpu.switches));
        for (auto& [lock, releases] : releases_) cut(releases);
        cut(signals_);
        cut(page_events_);
    }
}

void History::forget_before(u64 time, const std::vector<u32>& kept_pids) {
    const auto cut = [&](auto& items) {
        const auto is_old = [&](const auto& item) { return item.time < time; };
        items.erase(items.begin(), std::ranges::find_if_not(items, is_old));
    };
    for (auto& [tid, thread] : threads_) {
        if (std::ranges::count(kept_pids, thread.task.pid)) continue;
        cut(thread.moments);
        cut(thread.long_handlers);
    }
    for (auto& [number, cpu] : cpus_) cut(cpu.switches);
    for (auto& [lock, releases] : releases_)
        if (!std::ranges::count(kept_pids, lock.first)) cut(releases);
    std::erase_if(signals_, [&](const probe_event& signal) {
        return signal.time < time && !std::ranges::count(kept_pids, signal.pid);
    });
    cut(page_events_);
    std::erase_if(throttlings_, [&](const auto& one) { return one.second < time; });
    std::erase_if(threads_, [](const auto& one) { return one.second.moments.empty(); });
    std::erase_if(releases_, [](const auto& one) { return one.second.empty(); });
    set_known_since(time);
}

void History::keep_only(const std::vector<u32>& pids) {
    const auto is_kept = [&](u32 pid) { return std::ranges::count(pids, pid) != 0; };
    std::erase_if(threads_, [&](const auto& one) { return !is_kept(one.second.task.pid); });
    std::erase_if(releases_, [&](const auto& one) { return !is_kept(one.first.first); });
    std::erase_if(signals_, [&](const probe_event& one) { return !is_kept(one.pid); });
    cpus_.clear();
    throttlings_.clear();
    page_events_ = {};
    if (pids.empty()) entries_ = 0;
}

std::vector<History::Span> History::spans(u32 tid, Interval when) const {
    const auto found = threads_.find(tid);
    if (found == threads_.end()) return {{.when = when}};
    const Thread& thread = found->second;
    auto moment = std::ranges::upper_bound(thread.moments, when.begin, {}, &Moment::time);
    if (moment != thread.moments.begin()) --moment;
    while (moment != thread.moments.begin() && !moment->is_switch()) --moment;
    while (moment != thread.moments.end() && moment->kind == Moment::Kind::moved) ++moment;

    Walk walk(*this, when);
    if (moment != thread.moments.end())
        walk.begin(*moment, std::max(known_since_, thread.trimmed_until));
    for (; moment != thread.moments.end() && !walk.is_done(); ++moment) walk.take(*moment);
    return walk.finish();
}

std::vector<History::Turn> History::turns(u16 number, Interval when) const {
    const auto found = cpus_.find(number);
    if (found == cpus_.end()) return {{when}};
    const Cpu& cpu = found->second;
    std::vector<Turn> turns;
    u64 reached = when.begin;
    const auto add_until = [&](u64 time, std::optional<u32> tid) {
        const Interval part = Interval{reached, time}.within(when);
        if (part.length()) turns.push_back({part, tid});
        reached = std::max(reached, time);
    };

    auto next = std::ranges::upper_bound(cpu.switches, when.begin, {}, &Switch::time);
    std::optional<u32> running = cpu.running;
    if (next != cpu.switches.begin()) {
        running = next[-1].to;
    } else if (next != cpu.switches.end()) {
        add_until(std::min(next->time, std::max(known_since_, cpu.trimmed_until)), {});
        running = next->from;
    }
    for (; next != cpu.switches.end() && reached < when.end; ++next) {
        add_until(next->time, running == next->from ? running : std::nullopt);
        running = next->to;
    }
    add_until(when.end, running);
    return turns;
}

std::optional<std::pair<u64, u32>> History::next_release(u32 pid, u64 lock, u64 time) const {
    const auto found = releases_.find({pid, lock});
    if (found == releases_.end()) return {};
    const auto next = std::ranges::upper_bound(found->second, time, {}, &Release::time);
    if (next == found->second.end()) return {};
    return std::pair(next->time, next->tid);
}

u64 History::first_throttling(u16 cpu, Interval when) const {
    if (!cpus_.contains(cpu)) return when.end;
    const std::vector<Switch>& switches = cpus_.at(cpu).switches;
    auto next = std::ranges::lower_bound(switches, when.begin, {}, &Switch::time);
    for (; next != switches.end() && next->time < when.end; ++next)
        if (next->is_throttling) return next->time;
    return when.end;
}

u64 History::last_throttling(u32 pid) const {
    return throttlings_.contains(pid) ? throttlings_.at(pid) : 0;
}

std::span<const probe_event> History::long_handlers(u32 tid) const {
    const auto found = threads_.find(tid);
    if (found == threads_.end()) return {};
    return found->second.long_handlers;
}

Chain::Task History::task(u32 tid) const {
    const auto found = threads_.find(tid);
    return found == threads_.end() ? Chain::Task() : found->second.task;
}

std::vector<u32> History::threads_of(u32 pid) const {
    std::vector<u32> tids;
    for (const auto& [tid, thread] : threads_)
        if (thread.task.pid == pid) tids.push_back(tid);
    std::ranges::sort(tids);
    return tids;
}

}  // namespace kvmpt
