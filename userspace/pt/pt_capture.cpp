// SPDX-License-Identifier: GPL-2.0
// Keeps a PT buffer on each CPU, and decides when each is read.
#include "pt/pt_capture.h"

#include <sched.h>

#include <algorithm>

#include "base/terminal.h"
#include "base/units.h"

namespace kvmpt {
using namespace perfdata;
using Effort = StreamingBuffer::Effort;
namespace {

bool is_real_time(u32 tid) {
    const int policy = sched_getscheduler(pid_t(tid)) & ~SCHED_RESET_ON_FORK;
    return policy == SCHED_FIFO || policy == SCHED_RR || policy == SCHED_DEADLINE;
}

}  // namespace

PtCapture::PtCapture(Options options, const PtUnit& unit, LiveSource& source, Losses& losses,
                     std::function<void(int)> watch)
    : options_(std::move(options)),
      cpus_without_pt_(unit.cpus_without),
      source_(source),
      watch_(std::move(watch)),
      setup_{.attr = unit.attr(options_.trace_guest),
             .size = options_.aux_size,
             .overwrite = options_.mode != Mode::stream,
             .is_steered = !source.module(),
             .may_be_busy = options_.lends,
             .losses = losses,
             .flush = std::bind_front(&Channel::flush_pt, source.module()),
             .on_trace = std::bind_front(&PtCapture::write, this)},
      claim_(options_.lends) {
    setup_.on_record = [this](const Record& record, Origin origin) {
        if (!origin.time) origin.time = last_drain_;
        if (options_.mode != Mode::flight) destination_().add(draft(record), origin, Stream::pt);
    };
    if (options_.trace_guest)
        setup_.correct = [this](u32 cpu, std::span<u8> trace, bool after_gap) {
            source_.read_records();  // for the clock of each entry in this trace
            guest_time_of(cpu).correct(trace, after_gap);
        };
    // Until its exec, the command runs our own code, which the recording does not keep.
    setup_.attr.enable_on_exec = options_.starts_at_exec;
    if (setup_.is_steered) {
        // A thread that began between the opening of an event and of its siblings would lack them.
        options_.target.pids.clear();
        setup_.attr.enable_on_exec = setup_.attr.exclude_guest = 0;
    }
    add_cpus(online_cpus());
}

void PtCapture::for_each_buffer(const std::function<void(PtEvents&)>& act) {
    for (auto& [cpu, buffer] : streams_) act(buffer);
    for (auto& [cpu, buffer] : rings_) act(buffer);
}

// Saves what a CPU's buffer holds, and closes it.
void PtCapture::retire(u32 cpu) {
    if (auto old = streams_.extract(cpu)) {
        old.mapped().disable();
        old.mapped().drain(Effort::flush);
        offsets_[cpu] = old.mapped().offset() + page_size;
    }
    if (auto old = rings_.extract(cpu)) {
        old.mapped().disable();
        old.mapped().pass_on_first_record();
        if (options_.mode == Mode::snapshots) old.mapped().snapshot(0);
        offsets_[cpu] = old.mapped().offset() + page_size;
    }
}

// Null if the CPU or the threads are gone.
PtEvents* PtCapture::open(u32 cpu, const std::vector<u32>* threads) {
    const auto open_in = [&](auto& buffers) -> PtEvents* {
        const auto place = buffers.try_emplace(cpu, setup_, cpu, threads, offsets_[cpu]).first;
        if (place->second) return &place->second;
        buffers.erase(place);
        return nullptr;
    };
    return setup_.overwrite ? open_in(rings_) : open_in(streams_);
}

void PtCapture::add_cpus(const std::set<u32>& cpus) {
    const bool is_per_task = !options_.target.pids.empty();
    const auto target_threads = [&] {
        return is_per_task ? source_.processes().target_threads() : std::vector<u32>();
    };
    const std::vector<u32> threads = target_threads();
    std::vector<PtEvents*> added;
    for (const u32 cpu : cpus) {
        if (!options_.target.has_cpu(cpu) || cpus_without_pt_.contains(cpu)) continue;
        retire(cpu);
        missing_.insert(cpu);
        if (lent_.contains(cpu)) continue;
        if (PtEvents* buffer = open(cpu, is_per_task ? &threads : nullptr)) {
            added.push_back(buffer);
            missing_.erase(cpu);
        }
    }
    // Threads that began meanwhile may have had no event to inherit.
    const std::set<u32> known(threads.begin(), threads.end());
    for (const u32 tid : target_threads())
        for (PtEvents* buffer : added)
            if (!known.contains(tid)) buffer->follow(tid);
    for (PtEvents* buffer : added) {
        if (!setup_.overwrite) watch_(buffer->fd());
        if (destination_) buffer->enable();
    }
}

void PtCapture::on_host_change(const std::set<u32>& cpus) {
    if (!cpus.empty() && !has_stopped_) add_cpus(cpus);
}

// A CPU that came back is tried until it is free: its borrower closes the socket when it dies, and
// its events a little later.
void PtCapture::follow_borrowers(u64 now) {
    const std::set<u32> wanted = claim_.wanted_cpus();
    std::set<u32> changed;
    for (const u32 cpu : wanted)
        if (rings_.contains(cpu)) changed.insert(cpu);
    const bool has_changed = std::exchange(lent_, wanted) != wanted;
    if (!changed.empty() && !has_stopped_) {
        add_cpus(changed);
        notice("lent Intel PT on CPUs {}; catches there have stacks alone", format_cpus(changed));
    }
    claim_.confirm();

    if (has_stopped_ || missing_.empty() || !(retry_timer_.fire(now) || has_changed)) return;
    changed = missing_;
    add_cpus(changed);
    std::erase_if(changed, [&](u32 cpu) { return missing_.contains(cpu); });
    if (!changed.empty()) notice("tracing CPUs {} again", format_cpus(changed));
}

// A span of the module's events is of one CPU.
void PtCapture::on_events(std::span<const Event> events) {
    if (streams_.empty()) return;
    const auto last =
        std::find_if(events.rbegin(), events.rend(), std::mem_fn(&Event::is_entry_or_exit));
    if (last != events.rend()) last_vcpus_[last->cpu] = last->tid;
}

void PtCapture::start(const Destination& destination) {
    destination_ = destination;
    for_each_buffer(&PtEvents::enable);
    setup_.attr.enable_on_exec = 0;
}

// All CPUs have the same tracepoint. Once it fails, any trace that is not yet saved may be a
// guest's.
bool PtCapture::keeps_guests_out() {
    const PtEvents* any = nullptr;
    if (!streams_.empty()) any = &streams_.begin()->second;
    if (!rings_.empty()) any = &rings_.begin()->second;
    if (is_unsafe_ || !any || any->keeps_guests_out()) return !is_unsafe_;
    is_unsafe_ = true;
    stop();
    notice(
        "a BPF program on kvm_entry could let guests into the trace, so no more of it is saved\n"
        "The module's pause does not mind: sudo modprobe kvmpt");
    return false;
}

void PtCapture::write(u32 cpu, u64 offset, Bytes first, Bytes rest) {
    const u64 size = first.size() + rest.size();
    hit_size_limit_ |= options_.max_size && destination_().size() + size > options_.max_size;
    if (hit_size_limit_ || !keeps_guests_out()) {
        setup_.losses[Loss::trace_unsaved] += size;
        return;
    }
    destination_().add_trace(cpu, offset, first, rest);
    bytes_ += size;
}

// A flush only keeps the latest exits' trace from dying with the recorder. That is not worth an
// interrupt on a CPU that had no exits, nor on one that is set aside for work that minds.
Effort PtCapture::effort_at_checkpoint(u32 cpu, const std::set<u32>& isolated) const {
    const auto vcpu = last_vcpus_.find(cpu);
    if (vcpu == last_vcpus_.end()) return isolated.contains(cpu) ? Effort::routine : Effort::check;
    return isolated.contains(cpu) || is_real_time(vcpu->second) ? Effort::check : Effort::flush;
}

void PtCapture::drain(u64 now, bool is_checkpoint) {
    if (!keeps_guests_out()) {
        streams_.clear();
        rings_.clear();
        missing_.clear();
    }
    if (options_.lends && borrower_timer_.fire(now)) follow_borrowers(now);
    for (auto& [cpu, buffer] : rings_) buffer.pass_on_first_record();
    const std::set<u32> isolated =
        is_checkpoint && !streams_.empty() ? isolated_cpus() : std::set<u32>();
    for (auto& [cpu, buffer] : streams_) {
        if (has_stopped_)
            buffer.drain(Effort::flush);
        else
            buffer.drain(is_checkpoint ? effort_at_checkpoint(cpu, isolated) : Effort::routine);
    }
    if (revival_timer_.fire(now)) for_each_buffer(&PtEvents::revive_tasks);
    if (is_checkpoint) last_vcpus_.clear();
    last_drain_ = now;
}

std::optional<u64> PtCapture::snapshot(u32 cpu, u64 since, u64 until) {
    const auto buffer = rings_.find(cpu);
    if (buffer == rings_.end()) return {};
    const Clock clock = source_.clock().value_or(Clock{});
    const std::optional<u64> start =
        buffer->second.snapshot(clock.to_tsc(since), clock.to_tsc(until));
    return start ? std::optional(clock.to_time(*start)) : start;
}

// All CPUs stop first, so that a busy guest cannot overwrite the moment that was asked for.
void PtCapture::snapshot_all() {
    if (!has_stopped_) for_each_buffer(&PtEvents::disable);
    for (auto& [cpu, buffer] : rings_) {
        buffer.snapshot(0);
        if (!has_stopped_) buffer.enable();
    }
}

void PtCapture::on_new_file() {
    for (auto& [cpu, buffer] : rings_) buffer.forget_snapshots();
}

void PtCapture::stop() {
    for_each_buffer(&PtEvents::disable);
    has_stopped_ = true;
}

}  // namespace kvmpt
