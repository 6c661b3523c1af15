// SPDX-License-Identifier: GPL-2.0
#include "recorder/sinks/flight_sink.h"

namespace kvmpt {
namespace {

// 80 MB, shared among the CPUs.
constexpr size_t max_events = 2'000'000;
// Of records before a stall, so that its window shows what led to it.
constexpr u64 lead_in = 1 * millisecond;
// With many vCPUs, short periods would fill the disk with counts.
constexpr u64 shortest_period = 10 * second, longest_period = 300 * second;
constexpr u64 period_for_each_row = 30 * millisecond;
// For the unwinding at a file's end, and then for the last verdicts.
constexpr u64 longest_wait_for_threads = 20 * second;

}  // namespace

FlightSink::FlightSink(const EventSource& source, Archive& archive, TraceCapture& trace,
                       Losses& losses, Options options)
    : ArchiveSink(archive, trace, options.max_size),
      source_(source),
      options_(std::move(options)),
      cases_(options_.threshold, losses),
      storms_(options_.threshold, std::bind_front(&Cases::on_stall, &cases_)),
      unwinders_(options_.launch),
      examiner_(archive, source.vms(), options_.launch) {}

// What the kernel kept back comes late.
void FlightSink::Recent::add(const Event& event) {
    if (events.empty() || events.back().time <= event.time)
        events.push_back(event);
    else
        events.insert(std::ranges::upper_bound(events, event.time, {}, &Event::time), event);
}

// As perf's records give them: a switch out and a switch in for each.
void FlightSink::Recent::add(std::span<const ContextSwitch> switches, u16 cpu) {
    const auto earlier = i64(events.size());
    for (const ContextSwitch& one : switches) {
        if (one.time <= switches_until) continue;
        const u8 flags = one.is_preemption ? flag_preempted : 0;
        events.push_back({one.time, u64(one.to) << 32 | one.to_pid, one.from_pid, one.from, 0, 0,
                          Kind::switch_out, flags, cpu});
        events.push_back({one.time, u64(one.from) << 32 | one.from_pid, one.to_pid, one.to, 0, 0,
                          Kind::switch_in, 0, cpu});
    }
    if (!switches.empty()) switches_until = switches.back().time;
    std::ranges::inplace_merge(events, events.begin() + earlier, {}, &Event::time);
}

void FlightSink::Recent::forget_oldest() {
    const Event& event = events.front();
    if (event.kind == Kind::switch_in || event.kind == Kind::exit) running = event;
    while (!states.empty() && states.front().exit.time <= event.time) states.pop_front();
    events.pop_front();
}

void FlightSink::on_ordered_events(std::span<const Event> events) {
    const bool keeps_switches = source_.keeps_switches();
    for (const Event& event : events) {
        const auto [place, is_new] = cpus_.try_emplace(event.cpu);
        if (is_new) events_kept_ = max_events / cpus_.size();
        if (options_.sampler && (event.kind == Kind::exit || event.kind == Kind::thread_end))
            options_.sampler->source().probes().set_vcpu(event.tid, event.kind == Kind::exit);
        const bool is_switch = event.kind == Kind::switch_in || event.kind == Kind::switch_out;
        if (keeps_switches && (is_switch || (event.flags & flag_repeated))) continue;
        Recent& recent = place->second;
        recent.add(event);
        while (recent.events.size() > std::max<size_t>(events_kept_, 1) ||
               recent.events.front().time + horizon < event.time)
            recent.forget_oldest();
    }
}

void FlightSink::on_guest_state(const GuestState& state) {
    archive_.on_guest_state(state);
    cpus_[state.exit.cpu].states.push_back(state);
    events_kept_ = max_events / cpus_.size();
}

void FlightSink::on_stall(const Stall& stall) {
    cases_.on_stall(stall);
    storms_.add(stall);
}

void FlightSink::on_counts(const Rows& rows) {
    for (const auto& [key, row] : rows) rows_[key].add(row);
}

// A long period can outlast what the source knows of a VM.
void FlightSink::on_vm_gone(const Vm& vm) {
    gone_[vm.serial] = vm;
    ArchiveSink::on_vm_gone(vm);
}

void FlightSink::start(u64 now) {
    round_timer_.start(now);
    end_period(now);
    ArchiveSink::start(now);
}

void FlightSink::save_windows(u32 cpu, std::span<const Interval> windows, u64 now) {
    u64 from = windows.front().begin - std::min(windows.front().begin, lead_in);
    for (const auto& [begin, end] : windows)
        from = std::min(from, trace_.snapshot(cpu, begin, end).value_or(from));
    from = std::max(from, now - std::min(now, horizon));

    RecordingWriter& writer = archive_.writer();
    Recent& recent = cpus_[cpu];
    recent.add(source_.switches(cpu, {recent.switches_until, forever}, forever), u16(cpu));
    while (!recent.events.empty() && recent.events.front().time < from) recent.forget_oldest();
    if (const auto running = std::exchange(recent.running, {})) {
        const Event gap{.time = from, .kind = Kind::gap, .cpu = u16(cpu)};
        writer.add({&gap, 1});
        // Stock perf refuses a record of an event that the file does not have.
        if (trace_.is_tracing())
            writer.add(
                {PERF_RECORD_ITRACE_START, 0, Builder().put(running->pid, running->tid).bytes()},
                {running->pid, running->tid, from, cpu}, Stream::pt);
    }
    for (const GuestState& state : std::exchange(recent.states, {})) writer.add(state);
    for (const Event& event : std::exchange(recent.events, {})) writer.add({&event, 1});
}

std::vector<GuestState> FlightSink::recent_states_of(u32 tid) const {
    std::vector<GuestState> states;
    const auto is_wanted = [&](const GuestState& state) { return state.exit.tid == tid; };
    for (const auto& [cpu, recent] : cpus_)
        std::ranges::copy_if(recent.states, std::back_inserter(states), is_wanted);
    return states;
}

void FlightSink::act(u64 now) {
    const std::vector<Cases::Action> actions = cases_.take_actions(now);
    Sampler* const sampler = options_.sampler;
    Windows windows;
    std::vector<std::optional<RawExcerpt>> excerpts;
    for (const auto& [one, saves_trace, takes_excerpt] : actions) {
        if (saves_trace) windows.add(one.stall, std::exchange(one.trace_until, one.stall.end));
        if (saves_trace && one.stall.storm())
            find_target(one.stall, recent_states_of(one.stall.tid));
        std::optional<RawExcerpt>& raw = excerpts.emplace_back();
        if (takes_excerpt && sampler)
            raw = cut_excerpt(one.stall, sampler->prepare_excerpt(one, now), sampler->source());
        if (!raw || !trace_.is_tracing()) continue;
        for (const Hop::Run& run : raw->culprit_runs) windows.add(run.cpu, run.begin, run.end);
    }
    // The trace goes first, since it is being overwritten.
    for (const auto& [cpu, of_cpu] : windows.joined()) {
        cover_long_work();
        save_windows(cpu, of_cpu, now);
    }
    for (size_t i = 0; i < actions.size(); ++i) {
        save_note(actions[i].on, now);
        std::optional<RawExcerpt>& raw = excerpts[i];
        if (!raw) {
            examine(actions[i].on);
            continue;
        }
        for (const u32 pid : raw->culprit_pids) archive_.save_code_of(pid);
        unwinders_.add(std::move(*raw), sampler->source(), archive_.processes());
    }
}

void FlightSink::save_note(Case& one, u64 now) {
    archive_.writer().introduce(one.stall.vm);
    archive_.writer().add(Note(one.stall));
    archive_.mark_caught();
    has_unsaved_news_ = has_unsaved_catch_ = true;
    if (one.lacks_excerpt) save_excerpt(one);
    if (!options_.tell) return;
    examiner_.brief(one, now);
    one.index = archive_.index();
    if (one.index) one.index->add(one.brief);
}

void FlightSink::save_excerpt(Case& one) {
    cover_long_work();
    archive_.add_excerpt(one.excerpts.back()->excerpt, one.excerpts.back()->files);
    one.lacks_excerpt = one.is_saved = false;
    has_unsaved_news_ = has_unsaved_catch_ = true;
}

void FlightSink::save_excerpts(u64 patience) {
    for (UnwoundExcerpt& unwound : unwinders_.take(patience)) {
        Case* one = cases_.find({unwound.excerpt.scope.tid, unwound.excerpt.scope.begin});
        if (!one) continue;
        one->excerpts.push_back(std::make_shared<UnwoundExcerpt>(std::move(unwound)));
        save_excerpt(*one);
        examine(*one);
    }
}

void FlightSink::examine(const Case& one) {
    if (options_.tell)
        examiner_.add(one);
    else
        cases_.on_verdict(Cases::key_of(one.stall), {});
}

void FlightSink::take_verdicts(const std::vector<Examiner::Verdict>& verdicts, u64 now) {
    for (const auto& [key, cause] : verdicts) {
        cases_.on_verdict(key, cause);
        if (const Case* one = cases_.find(key); one && one->index) one->index->add(one->brief);
    }
    for (const Catch& one : cases_.take_announcements(now))
        if (options_.tell) options_.tell(one);
}

void FlightSink::end_period(u64 now) {
    period_length_ =
        std::clamp(rows_.size() * period_for_each_row, shortest_period, longest_period);
    for (auto& [key, row] : std::exchange(rows_, {})) {
        if (const auto gone = gone_.extract(key.vm)) archive_.writer().add(Note(gone.mapped()));
        archive_.writer().introduce(key.vm);
        archive_.writer().add(Note(Period{period_begin_, now, key, std::move(row)}));
    }
    gone_.clear();
    period_begin_ = now;
    archive_.set_counted_until(now);
    has_unsaved_news_ = true;
}

void FlightSink::tick(u64 now, const OpenStalls& open_stalls) {
    std::vector<Stall> open;
    const auto add = [&](const Stall& stall) { open.push_back(stall); };
    open_stalls(options_.sampler ? Sampler::sample_after(options_.threshold) : options_.threshold,
                add);
    storms_.visit_open(now, add);
    cases_.on_poll(open);
    act(now);
    if (options_.sampler) options_.sampler->tick(now, cases_);
    save_excerpts(0);
    if (is_period_over(now)) end_period(now);

    const u64 checkpoints = archive_.checkpoints();
    ArchiveSink::tick(now, open_stalls);
    if (archive_.checkpoints() > checkpoints) cases_.on_checkpoint();
    take_verdicts(examiner_.take(now), now);
}

void FlightSink::finish(u64 now) {
    ArchiveSink::finish(now);
    take_verdicts(examiner_.take_all(longest_wait_for_threads), forever);
}

// What waits to be compressed has not made the file grow.
bool FlightSink::prepare_checkpoint(u64 now, bool has_grown) {
    if (!std::exchange(has_unsaved_news_, false) && !has_grown) return false;
    if (std::exchange(has_unsaved_catch_, false)) cover_long_work();
    if (round_timer_.fire(now)) archive_.end_round(now);
    return true;
}

void FlightSink::end_file(u64 now, bool is_last) {
    if (is_last) storms_.finish(now);
    act(now);
    save_excerpts(longest_wait_for_threads);
    cases_.on_new_file();
    end_period(now);
}

}  // namespace kvmpt
