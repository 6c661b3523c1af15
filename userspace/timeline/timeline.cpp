// SPDX-License-Identifier: GPL-2.0
// Turns a thread's events into spans of time, and a resource's into holds.
#include "timeline/timeline.h"

namespace kvmpt {
namespace {

// Less than any time slice.
constexpr u64 longest_wake_up = 1 * millisecond;

// Takes one thread's events in order. Each has the thread's count of switches, so where an event is
// missing, the time is unknown and not given to what came before.
class Walk {
public:
    Walk(const Timeline& timeline, Interval when, u64 known_since)
        : timeline_(timeline), when_(when), known_since_(known_since) {}

    // The first event also says what came before it.
    void begin(const ThreadEvent& first) {
        close(std::min(known_since_, first.time));
        enter(first, first.kind == ThreadEvent::Kind::switch_in ? ready : first.state);
        if (first.kind != ThreadEvent::Kind::switch_out) return;
        present_.state = running;
        --present_.switches;
    }

    void take(const ThreadEvent& event) {
        if (shows_missing_events(event)) skip_to(event);
        last_event_ = event.time;
        switch (event.kind) {
            case ThreadEvent::Kind::switch_in: return on_switch_in(event);
            case ThreadEvent::Kind::switch_out: return on_switch_out(event);
            case ThreadEvent::Kind::wake_up: return on_wake_up(event);
            case ThreadEvent::Kind::migration: return on_migration(event);
            case ThreadEvent::Kind::snapshot: return on_snapshot(event);
        }
    }

    std::vector<Span> finish(bool may_lack_later_events) {
        if (may_lack_later_events) present_.state = unknown;
        close(forever);
        return std::move(spans_);
    }

private:
    using enum ThreadState;

    // The kernel counts a switch just before it traces it, so a running thread may be one ahead.
    [[nodiscard]] bool shows_missing_events(const ThreadEvent& event) const {
        const bool is_off_cpu = event.kind == ThreadEvent::Kind::snapshot && event.state != running;
        const int allowed = present_.state == running && !is_off_cpu;
        return int16_t(event.switches - present_.switches) > allowed;
    }

    void skip_to(const ThreadEvent& event) {
        present_.state = unknown;
        // Those that were kept from before a pause in the reading must not hide what follows it.
        const bool is_first_known = last_event_ < known_since_ && known_since_ <= event.time;
        if (is_first_known && event.kind != ThreadEvent::Kind::migration) return begin(event);
        const bool is_snapshot = event.kind == ThreadEvent::Kind::snapshot;
        if (!event.is_switch()) change(event, is_snapshot ? event.state : ready);
    }

    void close(u64 time) {
        Span part = present_;
        part.when = Interval{present_.when.begin, time}.within(when_);
        if (part.when.length()) spans_.push_back(part);
        present_.when.begin = time;
    }

    void enter(const ThreadEvent& event, ThreadState state) {
        present_ = {present_.when, state, event.cpu, event.switches, event.site, event.on};
    }

    void change(const ThreadEvent& event, ThreadState state) {
        close(event.time);
        enter(event, state);
    }

    // The kernel can trace a wake-up just before the sleep that it ends. With none, it is missing.
    void end_sleep_without_wake_up() {
        if (present_.is_asleep()) present_.state = has_had_wake_up_ ? ready : unknown;
    }

    void on_switch_in(const ThreadEvent& event) {
        end_sleep_without_wake_up();
        has_had_wake_up_ = false;
        if (!present_.is_ready() || present_.switches != event.switches) present_.state = unknown;
        const std::optional<u64> woken_at = std::exchange(woken_at_, {});
        present_.is_cost_of_waking =
            present_.state == ready && woken_at && event.time - *woken_at < longest_wake_up;
        change(event, running);
    }

    void on_switch_out(const ThreadEvent& event) {
        const bool follows = u16(present_.switches + 1) == event.switches;
        if (present_.state != running || !follows) present_.state = unknown;
        change(event, event.state);
    }

    // A sleep's kernel stack stands still only once the thread is off its CPU. And a freeze has
    // been lifted by the time of the wake-up, so what was seen before counts.
    void learn_of_sleep(const ThreadEvent& event) {
        present_.site = event.site;
        if (present_.state == asleep) present_.state = event.state;
        if (!present_.on.token) present_.on = event.on;
    }

    void on_wake_up(const ThreadEvent& event) {
        has_had_wake_up_ = true;
        if (!present_.is_asleep() || present_.switches != event.switches) return;
        learn_of_sleep(event);
        present_.ended_by = event.by;
        present_.was_disk_prompt =
            event.in_disk && 4 * (event.in_disk * microsecond) < event.time - present_.when.begin;
        change(event, ready);
        woken_at_ = event.time;
    }

    void on_migration(const ThreadEvent& event) {
        if (!present_.is_ready()) return;
        close(event.time);
        present_.cpu = event.cpu;
    }

    // The first on that CPU within `when`, or else its end.
    [[nodiscard]] u64 first_throttling(u16 cpu, Interval when) const {
        const std::vector<ContextSwitch>& switches = find_or_empty(timeline_.cpus, cpu).switches;
        auto next = std::ranges::lower_bound(switches, when.begin, {}, &ContextSwitch::time);
        for (; next != switches.end() && next->time < when.end; ++next)
            if (next->is_throttling) return next->time;
        return when.end;
    }

    void on_snapshot(ThreadEvent event) {
        const Span seen{.state = event.state};
        if (present_.switches != event.switches) return;
        if (present_.is_asleep() && seen.is_asleep()) learn_of_sleep(event);
        if (event.by.token) present_.holder = u32(event.by.token);
        if (!seen.is_ready()) return;
        const u64 last_snapshot = std::exchange(last_snapshot_, event.time);
        end_sleep_without_wake_up();
        if (present_.state == unknown) change(event, seen.state);
        if (present_.is_ready() && present_.state != seen.state) {
            // A thread that was queued was throttled along with the one that ran.
            const Interval unseen{std::max(present_.when.begin, last_snapshot), event.time};
            if (seen.state == throttled) event.time = first_throttling(event.cpu, unseen);
            change(event, seen.state);
        }
        if (present_.state == throttled && !present_.on.token) present_.on = event.on;
    }

    const Timeline& timeline_;
    Interval when_;
    u64 known_since_, last_event_ = 0;
    Span present_;
    std::optional<u64> woken_at_;
    bool has_had_wake_up_ = false;  // since it last got a CPU
    u64 last_snapshot_ = 0;
    std::vector<Span> spans_;
};

}  // namespace

std::span<const ThreadEvent> Timeline::events_around(u32 tid, Interval when) const {
    const std::vector<ThreadEvent>& events = thread(tid).events;
    auto first = std::ranges::upper_bound(events, when.begin, {}, &ThreadEvent::time);
    if (first != events.begin()) --first;
    while (first != events.begin() && first->kind != ThreadEvent::Kind::switch_in) --first;
    while (first != events.end() && first->kind == ThreadEvent::Kind::migration) ++first;
    auto last = std::ranges::lower_bound(first, events.end(), when.end, {}, &ThreadEvent::time);
    last = std::ranges::find_if(last, events.end(), &ThreadEvent::is_switch);
    return {first, last == events.end() ? last : last + 1};
}

std::vector<Span> Timeline::spans(u32 tid, Interval when) const {
    const std::span<const ThreadEvent> events = events_around(tid, when);
    const u64 since = std::max(known_since, thread(tid).known_since);
    Walk walk(*this, when, since);
    if (!events.empty()) walk.begin(events[0]);
    for (const ThreadEvent& event : events) walk.take(event);
    return walk.finish(!events.empty() && events.back().time < since);
}

std::vector<Hold> Timeline::holders(const Resource& resource, Interval when) const {
    if (resource.kind == Resource::Kind::cpu)
        return find_or_empty(cpus, u16(resource.token)).holders(when);
    const std::vector<ResourceEvent>& releases = find_or_empty(resources, resource);
    std::vector<Hold> holds;
    auto next = std::ranges::upper_bound(releases, when.begin, {}, &ResourceEvent::time);
    for (; next != releases.end() && when.length(); ++next) {
        const Interval held = when.within({0, next->time});
        if (held.length()) holds.push_back({held, next->tid});
        when.begin = held.end;
    }
    if (when.length()) holds.push_back({when});
    return holds;
}

std::vector<u32> Timeline::threads_of(u32 pid) const {
    std::vector<u32> tids;
    for (const auto& [tid, one] : threads)
        if (one.task.pid == pid) tids.push_back(tid);
    std::ranges::sort(tids);
    return tids;
}

}  // namespace kvmpt
