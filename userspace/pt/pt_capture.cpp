// SPDX-License-Identifier: GPL-2.0
// Keeps a PT buffer on each CPU, and decides when each is read.
#include "pt/pt_capture.h"

#include <sched.h>

#include <algorithm>

namespace kvmpt {
using namespace perfdata;
using Effort = StreamingBuffer::Effort;
namespace {

bool is_real_time(u32 tid) {
    const int policy = sched_getscheduler(pid_t(tid)) & ~SCHED_RESET_ON_FORK;
    return policy == SCHED_FIFO || policy == SCHED_RR || policy == SCHED_DEADLINE;
}

}  // namespace

PtCapture::PtCapture(Options options, const PtUnit& unit, ModuleSource& source, Losses& losses,
                     std::function<void(int)> watch)
    : options_(std::move(options)),
      cpus_without_pt_(unit.cpus_without),
      isa_(source.channel().info().isa),
      source_(source),
      watch_(std::move(watch)),
      setup_{.attr = unit.attr(options_.trace_guest),
             .size = options_.aux_size,
             .overwrite = options_.mode != Mode::stream,
             .losses = losses,
             .flush = std::bind_front(&Channel::flush_pt, &source.channel()),
             .on_trace = std::bind_front(&PtCapture::write, this)} {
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
    add_cpus(online_cpus());
}

void PtCapture::for_each_buffer(const std::function<void(PtEvents&)>& act) {
    for (auto& [cpu, buffer] : streams_) act(buffer);
    for (auto& [cpu, buffer] : rings_) act(buffer);
}

// Saves what a CPU's buffer held when it went offline. Returns the offset for its next one.
u64 PtCapture::retire(u32 cpu) {
    if (auto old = streams_.extract(cpu)) {
        old.mapped().disable();
        old.mapped().drain(Effort::flush);
        return old.mapped().offset() + page_size;
    }
    if (auto old = rings_.extract(cpu)) {
        old.mapped().disable();
        old.mapped().pass_on_first_record();
        if (options_.mode == Mode::snapshots) old.mapped().snapshot(0);
        return old.mapped().offset() + page_size;
    }
    return 0;
}

// Null if the CPU or the threads are gone.
PtEvents* PtCapture::open(u32 cpu, const std::vector<u32>* threads, u64 offset) {
    const auto open_in = [&](auto& buffers) -> PtEvents* {
        const auto place = buffers.try_emplace(cpu, setup_, cpu, threads, offset).first;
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
        const u64 offset = retire(cpu);
        if (PtEvents* buffer = open(cpu, is_per_task ? &threads : nullptr, offset))
            added.push_back(buffer);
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

void PtCapture::write(u32 cpu, u64 offset, Bytes first, Bytes rest) {
    const u64 size = first.size() + rest.size();
    hit_size_limit_ |= options_.max_size && destination_().size() + size > options_.max_size;
    if (hit_size_limit_) {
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
    for (auto& [cpu, buffer] : rings_) buffer.pass_on_first_record();
    const std::set<u32> isolated =
        is_checkpoint && !streams_.empty() ? isolated_cpus() : std::set<u32>();
    for (auto& [cpu, buffer] : streams_) {
        if (has_stopped_)
            buffer.drain(Effort::flush);
        else
            buffer.drain(is_checkpoint ? effort_at_checkpoint(cpu, isolated) : Effort::routine);
    }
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
