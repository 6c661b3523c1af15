// SPDX-License-Identifier: GPL-2.0
#include "pt/pt_capture.h"

namespace kvmpt {

using namespace perfdata;

PtCapture::PtCapture(const RecordOptions& options, const PtUnit& unit, u8 isa, ModuleSource& collector,
               Losses& losses, std::function<void(int)> watch)
    : options_(options),
      cpus_without_pt_(unit.cpus_without),
      isa_(isa),
      collector_(collector),
      watch_(std::move(watch)),
      setup_{unit.attr(options.trace_guest),
             options.aux_size,
             options.snapshot || options.slower_than != 0,
             collector.channel(),
             losses,
             std::bind_front(&PtCapture::write, this)} {
    setup_.on_record = [this](const Record& record, Origin origin) {
        if (!origin.time) origin.time = last_drain_;
        // A flight recording names the running task at the start of each window instead.
        if (!options_.slower_than) archive_->output().add(draft(record), origin, Stream::pt);
    };
    if (options.trace_guest)
        setup_.correct = [this](u32 cpu, std::span<u8> trace, bool after_gap) {
            collector_.poll();  // for the clock of each entry in this trace
            guest_times_.try_emplace(cpu, isa_).first->second.correct(trace, after_gap);
        };
    // Until its exec, the command runs our own code, which the recording does not keep.
    setup_.attr.enable_on_exec = options.command_is_target;
    add_cpus(online_cpus());
}

void PtCapture::add_cpus(const std::set<u32>& cpus) {
    const bool per_task = !options_.target.pids.empty();
    const std::vector<u32> threads =
        per_task ? collector_.processes().target_threads() : std::vector<u32>();
    std::vector<PtBuffer*> added;
    for (const u32 cpu : cpus) {
        if (!options_.target.has_cpu(cpu) || cpus_without_pt_.contains(cpu)) continue;
        u64 offset = 0;
        if (auto old = buffers_.extract(cpu)) {
            old.mapped().disable();
            old.mapped().drain(true);
            if (options_.snapshot) old.mapped().snapshot(0);
            offset = old.mapped().offset() + page_size;
        }
        const auto buffer =
            buffers_.try_emplace(cpu, setup_, cpu, per_task ? &threads : nullptr, offset).first;
        if (buffer->second)
            added.push_back(&buffer->second);
        else
            buffers_.erase(buffer);
    }
    // Threads that began meanwhile may have had no event to inherit.
    const std::set<u32> known(threads.begin(), threads.end());
    for (const u32 tid : per_task ? collector_.processes().target_threads() : threads)
        for (PtBuffer* buffer : added)
            if (!known.contains(tid)) buffer->follow(tid);
    for (PtBuffer* buffer : added) {
        if (!setup_.overwrite) watch_(buffer->fd());
        if (archive_) buffer->enable();
    }
}

void PtCapture::start(Archive& archive) {
    archive_ = &archive;
    for (auto& [cpu, buffer] : buffers_) buffer.enable();
    setup_.attr.enable_on_exec = 0;
}

void PtCapture::write(u32 cpu, u64 offset, Bytes first, Bytes rest) {
    const u64 size = first.size() + rest.size();
    hit_size_limit_ |= options_.max_size && archive_->bytes_written() + size > options_.max_size;
    if (hit_size_limit_) {
        setup_.losses[Loss::trace_unsaved] += size;
        return;
    }
    archive_->output().add_trace(cpu, offset, first, rest);
    bytes_ += size;
}

void PtCapture::drain(u64 now, bool all) {
    for (auto& [cpu, buffer] : buffers_) buffer.drain(all);
    last_drain_ = now;
}

std::optional<u64> PtCapture::snapshot(u32 cpu, u64 time) {
    const auto buffer = buffers_.find(cpu);
    const Clock clock = collector_.clock().value_or(Clock{});
    const auto start =
        buffer == buffers_.end() ? std::nullopt : buffer->second.snapshot(clock.to_tsc(time));
    return start ? std::optional(clock.to_time(*start)) : start;
}

void PtCapture::snapshot_all() {
    for (auto& [cpu, buffer] : buffers_) buffer.snapshot(0);
}

void PtCapture::forget_snapshots() {
    for (auto& [cpu, buffer] : buffers_) buffer.forget_snapshots();
}

void PtCapture::stop() {
    for (auto& [cpu, buffer] : buffers_) buffer.disable();
}

}  // namespace kvmpt
