// SPDX-License-Identifier: GPL-2.0
#include "sources/exits/quiet_thread.h"

#include <kvmpt_split.h>

namespace kvmpt {
namespace {

static_assert(u8(Kind::left) == KVMPT_LEFT && u8(Kind::thread_end) == KVMPT_THREAD_END);
static_assert(u8(Kind::switch_out) == KVMPT_SWITCH_OUT && u8(Kind::switch_in) == KVMPT_SWITCH_IN);
static_assert(flag_context == KVMPT_F_COUNTED && flag_tallied == KVMPT_F_TALLIED);
static_assert(flag_then_quiet == KVMPT_F_THEN_QUIET && flag_preempted == KVMPT_F_PREEMPTED);

bool is_sleep(const kvmpt_step& step) {
    return step.type == KVMPT_SWITCH_OUT && !(step.flags & KVMPT_F_PREEMPTED);
}

kvmpt_tally in_nanoseconds(kvmpt_tally tally, const perfdata::Clock& clock) {
    kvmpt_parts& parts = tally.parts;
    for (__u64* length : {&tally.host, &parts.vmm, &parts.waiting, &parts.blocked, &parts.halt_poll,
                          &parts.halt_sleep})
        *length = clock.to_length(*length);
    tally.end = clock.to_time(tally.end);
    return tally;
}

}  // namespace

void append_step(const kvmpt_step& step, Event event, std::vector<Event>& events) {
    event.cpu = step.cpu;
    event.value = 0;
    event.flags |= step.flags & ~KVMPT_F_AFTER_GAP;
    if (step.type == KVMPT_SWITCH_OUT && step.value) {
        event.kind = Kind(step.value);
        events.push_back(event);
    } else if (step.type == KVMPT_HALT_END && step.value == KVMPT_LONGEST_HALT) {
        event.value = forever;
    } else {
        event.value = step.value;
    }
    event.kind = Kind(step.type);
    events.push_back(event);
}

void QuietThread::reconcile(u64 ticks, Event& event) const {
    const Pin& pin = ticks <= earlier_pin_.until ? earlier_pin_ : pin_;
    if (ticks <= pin.until) event.time = pin.clock.to_time(ticks);
    if (ticks <= context_until_) event.flags |= flag_repeated;
}

void QuietThread::append(const Round& round, const kvmpt_step& step,
                         std::vector<Event>& events) const {
    Event event = whose_;
    event.time = round.clock.to_time(step.time);
    event.flags = 0;
    reconcile(step.time, event);
    append_step(step, event, events);
}

// Appends the steps up to `until`, and returns the position after them. The thread may be running,
// so the log is copied first, and only what it has overwritten by then is left out.
u64 QuietThread::copy_steps(const Round& round, u64 from, u64 until, std::vector<Event>& events,
                            u64 known_wake) const {
    const u64 head = load(shared_.head);
    const auto log = std::to_array(shared_.log);
    std::atomic_thread_fence(std::memory_order_acquire);
    const u64 later_head = load(shared_.head);
    u64 position = std::max(from, later_head - std::min<u64>(later_head, KVMPT_LOG_STEPS - 1));
    for (; position < head; ++position) {
        const kvmpt_step& step = log[position % KVMPT_LOG_STEPS];
        if (step.type == KVMPT_FILLER) continue;
        if (step.time > until) break;
        if (step.type != KVMPT_WAKE || step.time != known_wake) append(round, step, events);
    }
    return position;
}

bool QuietThread::is_in_exit(u64 exit, u64 head) const {
    return load(shared_.limit) && head > exit && kvmpt_begins_exit(&step_at(exit)) &&
           step_at(head - 1).type != KVMPT_ENTRY && !was_open_when_taken(traced_at(exit, head));
}

// The ticks of its kvm_exit, which can come after switches.
u64 QuietThread::traced_at(u64 exit, u64 head) const {
    for (u64 position = exit; position < std::min(head, exit + KVMPT_LOG_STEPS); ++position)
        if (step_at(position).type == KVMPT_EXIT) return step_at(position).time;
    return step_at(exit).time;
}

void QuietThread::note_vcpu_taken(u64 ticks) {
    const u64 exit = load(shared_.exit), head = load(shared_.head);
    if (is_in_exit(exit, head) && step_at(exit).time < ticks)
        abandoned_exit_ = traced_at(exit, head);
}

// The time of a wake-up for its present sleep, or 0.
u64 QuietThread::wake_up_of(u64 head) const {
    const u64 woken_at = load(shared_.woken_at);
    return is_sleep(step_at(head - 1)) && woken_at > step_at(head - 2).time ? woken_at : 0;
}

// It must be cheap for the many that are in their guest, or simply idle.
bool QuietThread::is_growing_old(const Round& round, u64 exit, u64 head) const {
    if (round.ticks <= load(shared_.entered_at) + round.show_after || !is_in_exit(exit, head))
        return false;
    const kvmpt_step& last = step_at(head - 1);
    const bool is_halted = is_sleep(last) && last.value == KVMPT_HALT_SLEEP;
    const u64 woken_at = is_halted ? wake_up_of(head) : 0;
    const u64 awake_until = is_halted ? last.time : round.ticks;
    const u64 awake_again = woken_at ? round.ticks - std::min(round.ticks, woken_at) : 0;
    return awake_until + awake_again > step_at(exit).time + round.show_after;
}

// For the recording: the exits before a stall, and its own events so far.
void QuietThread::show_context(Round& round) {
    const size_t first = round.events.size();
    const u64 from = std::max<u64>(context_, load(shared_.unsent));
    // In a storm, all that the log has can be later than the round.
    context_ = copy_steps(round, from, forever, round.events);
    for (Event& event : std::span(round.events).subspan(first)) event.flags |= flag_context;
    if (round.events.size() > first) context_until_ = step_at(context_ - 1).time;
}

void QuietThread::show_open_exit(Round& round, u64 exit, u64 head) {
    if (!shown_exit_) {
        shown_exit_ = exit;
        shown_until_ = exit - 1;
        earlier_pin_ = std::exchange(pin_, {round.clock, round.ticks});
    }
    std::vector<Event>& events = round.open_exits;
    const auto first = i64(events.size());
    // The log gets a wake-up only once its thread runs. Shown twice, it would end the next sleep
    // too.
    shown_until_ = copy_steps(round, shown_until_, round.ticks, events, shown_wake_);
    const u64 woken_at = shown_until_ == head ? wake_up_of(head) : 0;
    if (woken_at && woken_at <= round.ticks && std::exchange(shown_wake_, woken_at) != woken_at) {
        append(round, {woken_at, u32(load(shared_.waker)), step_at(head - 1).cpu, KVMPT_WAKE},
               events);
        std::ranges::stable_sort(events.begin() + first, events.end(), {}, &Event::time);
    }
    if (round.ticks > step_at(exit).time + round.settings.longest_quick) show_context(round);
}

void QuietThread::end_open_exit(Round& round) {
    if (std::exchange(shown_exit_, 0))
        append(round, {round.ticks, 0, 0, KVMPT_LEFT}, round.open_exits);
}

void QuietThread::report(Round& round, const kvmpt_run& run, bool has_ended) {
    if (std::exchange(run_ticks_, run.begin) != run.begin) {
        run_began_ = round.clock.to_time(run.begin);
        exits_at_runs_end_ = 0;
        show_context(round);
    }
    // One that seemed to have died down may yet go on.
    if (run.present.exits == exits_at_runs_end_) return;
    if (has_ended) exits_at_runs_end_ = run.present.exits;
    Run out{.whose = {.pid = whose_.pid,
                      .tid = whose_.tid,
                      .vm = whose_.vm,
                      .vcpu = whose_.vcpu,
                      .reason = Reason::of(whose_)},
            .tally = run};
    kvmpt_run& tally = out.tally;
    tally.begin = run_began_;
    tally.present = in_nanoseconds(run.present, round.clock);
    tally.best = in_nanoseconds(run.best, round.clock);
    tally.reason_since = round.clock.to_length(run.reason_since);
    tally.other_reasons = round.clock.to_length(run.other_reasons);
    const u64 end = tally.present.end;
    out.whose.stretches = {
        {.begin = end - 1, .end = end, .cpu = step_at(load(shared_.head) - 1).cpu}};
    round.listener.on_run(out, has_ended);
}

// A copy counts only if no run has ended meanwhile; otherwise the next scan has it.
void QuietThread::scan_runs(Round& round, bool is_last) {
    const u64 shortest = round.settings.shortest_storm;
    const u64 ended = load(shared_.ended_runs);
    if (ended == ended_runs_ && load(shared_.run.present.host) <= shortest) return;
    const u64 kept = std::min<u64>(ended - ended_runs_, KVMPT_ENDED_RUNS - 1);
    std::vector<kvmpt_run> past;
    for (u64 position = ended - kept; position != ended; ++position)
        past.push_back(shared_.ended[position % KVMPT_ENDED_RUNS]);
    const kvmpt_run present = shared_.run;
    std::atomic_thread_fence(std::memory_order_acquire);
    if (load(shared_.ended_runs) != ended) return;

    round.losses[Loss::triggers] += ended - std::exchange(ended_runs_, ended) - kept;
    for (const kvmpt_run& run : past) report(round, run, true);
    // Its guest has run for that long, or its present exit is a stall of its own.
    const bool has_died_down = is_last || round.ticks > present.present.end + shortest;
    if (present.present.host > shortest) report(round, present, has_died_down);
}

void QuietThread::scan(Round& round) {
    if (round.finds_storms) scan_runs(round, false);
    const u64 exit = load(shared_.exit), head = load(shared_.head);
    const bool is_same = shown_exit_ == exit && is_in_exit(exit, head);
    if (!is_same) end_open_exit(round);
    if (is_same || is_growing_old(round, exit, head)) show_open_exit(round, exit, head);
}

void QuietThread::finish(Round& round) {
    if (round.finds_storms) scan_runs(round, true);
    end_open_exit(round);
}

void QuietThread::flush_open_exit(Round& round) {
    end_open_exit(round);
    const u64 exit = load(shared_.exit), head = load(shared_.head);
    const bool was_taken = was_open_when_taken(traced_at(exit, head));
    if (!is_in_exit(exit, head) && !was_taken) return;
    if (!load(shared_.limit)) return;
    std::vector<Event> events;
    copy_steps(round, std::max<u64>(exit - 1, load(shared_.unsent)), round.ticks, events);
    if (const u64 woken_at = wake_up_of(head))
        append(round, {woken_at, u32(load(shared_.waker)), step_at(head - 1).cpu, KVMPT_WAKE},
               events);
    if (was_taken) append(round, {abandoned_exit_, 0, 0, KVMPT_LEFT}, events);
    if (load(shared_.exit) == exit) std::ranges::copy(events, std::back_inserter(round.events));
}

}  // namespace kvmpt
