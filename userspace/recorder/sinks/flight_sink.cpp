// SPDX-License-Identifier: GPL-2.0
#include "recorder/sinks/flight_sink.h"

#include "detect/storm_target.h"

namespace kvmpt {
namespace {

// 80 MB, shared among the CPUs.
constexpr size_t max_events = 2'000'000;
// Of records before a stall, so that its window shows what led to it.
constexpr u64 lead_in = 1 * millisecond;
// With many vCPUs, short periods would fill the disk with counts.
constexpr u64 shortest_period = 10 * second, longest_period = 300 * second;
constexpr u64 period_for_each_row = 30 * millisecond;

// The states that showed a storm's target at its catch may be gone later.
void keep_target(const Stall& caught, Stall& later) {
    if (!caught.storm || !later.storm) return;
    later.storm->target = caught.storm->target;
    later.storm->address = caught.storm->address;
}

// A slow exit can be caught before the storm that it ends is known to be over.
std::pair<u32, bool> key_of(const Stall& stall) { return {stall.tid, stall.storm.has_value()}; }

}  // namespace

FlightSink::FlightSink(const EventSource& source, Archive& archive, TraceCapture& trace,
                       u64 max_size, const SlowStallTrigger& trigger, Investigator* investigator,
                       Verdicts* verdicts)
    : ArchiveSink(archive, trace, max_size),
      source_(source),
      trigger_(trigger),
      storm_trigger_(trigger),
      storms_(trigger.threshold(), std::bind_front(&SlowStallTrigger::on_stall, &storm_trigger_)),
      investigator_(investigator),
      verdicts_(verdicts) {}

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
        if (investigator_ && (event.kind == Kind::exit || event.kind == Kind::thread_end))
            investigator_->on_vcpu_thread(event.tid, event.kind == Kind::exit);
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
    trigger_.on_stall(stall);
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

void FlightSink::save_windows(u32 cpu, std::span<const Windows::Window> windows, u64 now) {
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

void FlightSink::find_target(Stall& storm) const {
    StormTarget target(storm);
    for (const auto& [cpu, recent] : cpus_)
        for (const GuestState& state : recent.states) target.add(state);
    target.conclude();
}

void FlightSink::save_catches(u64 now) {
    std::vector<Stall> catches = trigger_.take_catches();
    std::ranges::move(storm_trigger_.take_catches(), std::back_inserter(catches));
    Windows windows;
    std::vector<Unfinished> unchanged;
    for (Stall& stall : catches) {
        const auto known = unfinished_.find(key_of(stall));
        const bool was_caught =
            known != unfinished_.end() && known->second.stall.begin == stall.begin;
        windows.add(stall, was_caught && known->second.is_in_file ? known->second.stall.end : 0);
        if (was_caught) keep_target(known->second.stall, stall);
        if (stall.storm) find_target(stall);
        const bool gets_new_chain = investigator_ && investigator_->investigate(stall);
        if (was_caught && !gets_new_chain) unchanged.push_back(std::move(known->second));
        if (was_caught) unfinished_.erase(known);
        const bool goes_on = stall.ending == Exit::Ending::open && !stall.is_cut_short;
        if (goes_on && !was_caught) unfinished_[key_of(stall)] = {stall};
    }
    if (investigator_)
        for (const Hop::Run& run : investigator_->take_culprits_runs())
            if (trace_.is_tracing()) windows.add(run.cpu, run.begin, run.end);

    for (const auto& [cpu, of_cpu] : windows.joined()) {
        if (investigator_) investigator_->keep_watch();
        save_windows(cpu, of_cpu, now);
    }
    for (const Stall& stall : catches) {
        save_note(stall, now);
        archive_.mark_caught();
    }
    for (const Unfinished& earlier : unchanged) reuse_chain(earlier);
}

// The stall has grown, and its cause is to be told with its new length.
void FlightSink::reuse_chain(const Unfinished& earlier) {
    if (!earlier.chain) return;
    if (!earlier.is_in_file) archive_.add_chain(earlier.chain->chain, earlier.chain->files);
    if (verdicts_) verdicts_->on_chain(*earlier.chain);
}

void FlightSink::save_note(const Stall& stall, u64 now) {
    archive_.writer().introduce(stall.vm);
    archive_.writer().add(Note(stall));
    if (verdicts_) verdicts_->on_catch(stall, now);
    has_unsaved_news_ = has_unsaved_catch_ = true;
}

// Whoever asks about any moment of a hang finds it, also once the file of its catch is gone.
void FlightSink::save_progress_of(Stall open, u64 now) {
    const auto known = unfinished_.find(key_of(open));
    if (known == unfinished_.end() || known->second.stall.begin != open.begin) return;
    auto& [caught, chain, is_in_file] = known->second;
    if (open.end < caught.end + open_stall_period / 2) return;
    keep_target(caught, open);
    save_note(open, now);
    reuse_chain(known->second);
    if (!std::exchange(is_in_file, true)) caught.end = 0;  // this file has none of its trace
}

void FlightSink::save_chains(bool waits) {
    if (!investigator_) return;
    for (UnwoundChain& unwound : investigator_->take_chains(waits)) {
        investigator_->keep_watch();
        for (const bool is_storm : {false, true}) {
            const auto open = unfinished_.find({unwound.chain.tid, is_storm});
            if (open != unfinished_.end() && open->second.stall.begin == unwound.chain.begin)
                open->second.chain = unwound;
        }
        if (verdicts_) verdicts_->on_chain(unwound);
        archive_.add_chain(std::move(unwound.chain), unwound.files);
        has_unsaved_news_ = has_unsaved_catch_ = true;
    }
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
    std::vector<Stall> watched;
    const u64 threshold = trigger_.threshold();
    open_stalls(investigator_ ? Investigator::watch_after(threshold) : threshold,
                [&](const Stall& stall) {
                    trigger_.on_open_stall(stall);
                    watched.push_back(stall);
                });
    // Its exits are quick ones, so a storm pays for stacks only once it is caught.
    storms_.visit_open(now, [&](const Stall& storm) {
        storm_trigger_.on_open_stall(storm);
        if (storm_trigger_.has_caught(storm)) watched.push_back(storm);
    });
    save_catches(now);
    if (unfinished_timer_.fire(now))
        for (const Stall& stall : watched) save_progress_of(stall, now);
    if (investigator_) investigator_->watch(watched);
    save_chains(false);
    if (is_period_over(now)) end_period(now);
    ArchiveSink::tick(now, open_stalls);
    if (verdicts_) verdicts_->tick(now);
}

void FlightSink::finish(u64 now) {
    ArchiveSink::finish(now);
    if (verdicts_) verdicts_->finish();
}

// What waits to be compressed has not made the file grow.
bool FlightSink::prepare_checkpoint(u64 now, bool has_grown) {
    if (!std::exchange(has_unsaved_news_, false) && !has_grown) return false;
    if (std::exchange(has_unsaved_catch_, false) && investigator_) investigator_->keep_watch();
    if (round_timer_.fire(now)) archive_.end_round(now);
    return true;
}

void FlightSink::end_file(u64 now, bool is_last) {
    if (is_last) storms_.finish(now);
    save_catches(now);
    save_chains(true);
    // The next file lacks what was saved of them.
    for (auto& [key, open] : unfinished_) open.is_in_file = false;
    end_period(now);
}

}  // namespace kvmpt
