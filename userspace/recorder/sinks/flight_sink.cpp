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
// For the unwinding at the recording's end, and then for the last verdicts.
constexpr u64 longest_wait_for_threads = 20 * second;
// A catch's excerpt and cause should be in the file that has its trace.
constexpr u64 longest_delay_of_rotation = 5 * second;
// Cutting one can take a millisecond, and the next poll must not be late.
constexpr size_t most_excerpts_in_a_poll = 32;

}  // namespace

FlightSink::FlightSink(const EventSource& source, Archive& archive, TraceCapture& trace,
                       Losses& losses, Options options)
    : ArchiveSink(archive, trace, options.max_size),
      source_(source),
      losses_(losses),
      options_(std::move(options)),
      cases_(options_.threshold, options_.io_threshold),
      storms_(options_.threshold, std::bind_front(&Cases::on_stall, &cases_)),
      unwinders_(options_.launch),
      casebook_(archive, cases_, source.vms(), bool(options_.tell), options_.launch) {}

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
        const bool is_vcpu = event.kind == Kind::exit || event.kind == Kind::found;
        if (options_.sampler && (is_vcpu || event.kind == Kind::thread_end))
            options_.sampler->source().probes().set_vcpu(event.tid, is_vcpu);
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
    if (!stall.io()) storms_.add(stall);
}

void FlightSink::on_counts(const Rows& rows) { add_rows(rows_, rows); }

// A long period can outlast what the source knows of a VM.
void FlightSink::on_vm_gone(const Vm& vm) {
    gone_[vm.serial] = vm;
    ArchiveSink::on_vm_gone(vm);
}

void FlightSink::start(u64 now) {
    if (options_.sampler) options_.sampler->start(now);
    cases_.start(now);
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

void FlightSink::act(u64 now, size_t most_excerpts) {
    const std::vector<Cases::Action> actions = cases_.take_actions(now, most_excerpts);
    Sampler* const sampler = options_.sampler;
    Windows windows;
    std::vector<WantedExcerpt> wanted;
    for (const auto& [one, saves_trace, takes_excerpt] : actions) {
        if (saves_trace) windows.add(one.stall, std::exchange(one.trace_until, one.stall.end));
        if (saves_trace && one.stall.storm())
            find_target(one.stall, recent_states_of(one.stall.tid));
        if (takes_excerpt && sampler)
            wanted.push_back({one.stall, sampler->prepare_excerpt(one, now)});
    }
    std::vector<RawExcerpt> excerpts;
    if (sampler) excerpts = cut_excerpts(wanted, sampler->source());
    for (const RawExcerpt& raw : excerpts) {
        const auto gets_trace = [&](const Scope& of) {
            return cases_.find({of.tid, of.begin})->gets_trace;
        };
        if (!trace_.is_tracing() || std::ranges::none_of(raw.excerpt.scopes, gets_trace)) continue;
        for (const Hop::Run& run : raw.culprit_runs) windows.add(run.cpu, run.begin, run.end);
    }
    // The trace goes first, since it is being overwritten.
    for (const auto& [cpu, of_cpu] : windows.joined()) {
        if (archive_.is_down() || !archive_.disk().has_room()) break;
        cover_long_work();
        save_windows(cpu, of_cpu, now);
    }
    for (const Cases::Action& action : actions) casebook_.add_note(action.on, now);
    unwind(std::move(excerpts), actions);
}

// The cases that have no excerpt to wait for are examined at once.
void FlightSink::unwind(std::vector<RawExcerpt> excerpts, std::span<const Cases::Action> actions) {
    std::set<const Case*> with_excerpt;
    for (RawExcerpt& raw : excerpts) {
        for (const Scope& scope : raw.excerpt.scopes) {
            const Case* one = cases_.find({scope.tid, scope.begin});
            with_excerpt.insert(one);
            raw.notes.push_back(one->notes);
        }
        for (const u32 pid : raw.culprit_pids) archive_.save_code_of(pid);
        for (const auto& [tid, thread] : raw.excerpt.timeline.threads)
            options_.sampler->source().probes().prefer(tid);
        unwinders_.add(std::move(raw), options_.sampler->source(), archive_.processes());
    }
    for (const Cases::Action& action : actions)
        if (!with_excerpt.contains(&action.on) && !action.on.wants_excerpt_since)
            casebook_.examine(action.on, action.on.notes);
}

void FlightSink::save_excerpts(u64 patience) {
    for (UnwoundExcerpt& unwound : unwinders_.take(patience)) {
        cover_long_work();
        casebook_.add_excerpt(std::move(unwound));
    }
}

void FlightSink::tell_news(u64 now) {
    for (const CatchNews& news : cases_.take_news(now))
        if (options_.tell) options_.tell(news);
}

void FlightSink::end_period(u64 now) {
    period_length_ =
        std::clamp(rows_.size() * period_for_each_row, shortest_period, longest_period);
    u64 exits = 0;
    for (auto& [key, row] : std::exchange(rows_, {})) {
        exits += row.exits;
        if (const auto gone = gone_.extract(key.vm)) archive_.writer().add(Note(gone.mapped()));
        archive_.writer().introduce(key.vm);
        archive_.writer().add(Note(Period{period_begin_, now, key, std::move(row)}));
    }
    for (auto& [key, row] : std::exchange(disk_rows_, {})) {
        archive_.writer().introduce(key.vm);
        archive_.writer().add(Note(DiskPeriod{period_begin_, now, key, std::move(row)}));
    }
    unsaved_periods_.emplace_back(archive_.next_checkpoint(), exits);
    gone_.clear();
    period_begin_ = now;
    archive_.set_counted_until(now);
    has_new_period_ = true;
}

void FlightSink::watch_disk(u64 now) {
    archive_.watch_disk(now);
    for (; !unsaved_periods_.empty(); unsaved_periods_.pop_front()) {
        const auto [checkpoint, exits] = unsaved_periods_.front();
        if (checkpoint <= archive_.disk().confirmed()) continue;
        if (!archive_.is_down()) break;
        losses_[Loss::unwritten_exits] += exits;
    }
    casebook_.tick(now);
}

void FlightSink::tick(u64 now, const OpenStalls& open_stalls) {
    std::vector<Stall> open;
    const auto add = [&](const Stall& stall) { open.push_back(stall); };
    open_stalls(options_.sampler ? Sampler::sample_after(options_.threshold) : options_.threshold,
                add);
    storms_.visit_open(now, add);
    cases_.on_poll(open);
    act(now, options_.sampler ? std::min(most_excerpts_in_a_poll, unwinders_.room()) : forever);
    if (options_.sampler) options_.sampler->tick(now, cases_);
    save_excerpts(0);
    if (is_period_over(now)) end_period(now);

    ArchiveSink::tick(now, open_stalls);
    watch_disk(now);
    tell_news(now);
}

void FlightSink::finish(u64 now) {
    watch_disk(forever);
    if (archive_.is_down() && archive_.is_due_to_rotate()) rotate(now);
    watch_disk(forever);
    ArchiveSink::finish(now);
    if (archive_.is_down()) watch_disk(now);
    casebook_.await_verdicts(longest_wait_for_threads);
    tell_news(forever);
}

// What waits to be compressed has not made the file grow.
bool FlightSink::prepare_checkpoint(u64 now, bool has_grown) {
    const bool has_new_catch = casebook_.take_news();
    if (!std::exchange(has_new_period_, false) && !has_new_catch && !has_grown) return false;
    // Only a write that is not queued is long work.
    if (has_new_catch && !archive_.disk().is_queued()) cover_long_work();
    if (round_timer_.fire(now)) archive_.end_round(now);
    return true;
}

bool FlightSink::rotates(u64 now) {
    if (!archive_.is_due_to_rotate()) return false;
    if (!rotation_due_since_) rotation_due_since_ = now;
    const bool is_busy = unwinders_.is_busy() || casebook_.is_busy();
    return !is_busy || archive_.is_down() || now > rotation_due_since_ + longest_delay_of_rotation;
}

void FlightSink::end_file(u64 now, bool is_last) {
    rotation_due_since_ = 0;
    if (is_last) {
        storms_.finish(now);
        cases_.end_sums();
        act(now, forever);
        save_excerpts(longest_wait_for_threads);
    }
    cases_.on_new_file();
    // The counts of a period that no file could take go into the next one.
    if (!archive_.is_down() || is_last) end_period(now);
}

}  // namespace kvmpt
