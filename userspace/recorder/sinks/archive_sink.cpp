// SPDX-License-Identifier: GPL-2.0
#include "recorder/sinks/archive_sink.h"

namespace kvmpt {
namespace {

// A recorder that is killed loses no more than this.
constexpr u64 checkpoint_volume = 16 * mib;

}  // namespace

void ArchiveSink::on_host_change(const std::set<u32>& cpus) {
    trace_.on_host_change(cpus);
    archive_.follow_modules();
}

void ArchiveSink::prepare() {
    trace_.start([this]() -> RecordingWriter& { return archive_.writer(); });
}

void ArchiveSink::start(u64 now) {
    checkpoint_timer_.start(now);
    archive_.checkpoint(now);
}

void ArchiveSink::rotate(u64 now) {
    end_file(now, false);
    archive_.rotate(now);
    trace_.on_new_file();
}

void ArchiveSink::checkpoint(u64 now) {
    checkpoint_timer_.start(now);
    if (prepare_checkpoint(now, archive_.bytes_written() != size_at_checkpoint_))
        archive_.checkpoint(now);
    else
        archive_.note_no_news(now);
    if (rotates(now)) rotate(now);
    size_at_checkpoint_ = archive_.bytes_written();
}

void ArchiveSink::tick(u64 now, const OpenStalls&) {
    archive_.add_new_kernel_code(false);
    const bool is_checkpoint = checkpoint_timer_.is_due(now) || rotates(now) ||
                               archive_.bytes_written() >= size_at_checkpoint_ + checkpoint_volume;
    trace_.drain(now, is_checkpoint);
    if (is_checkpoint) checkpoint(now);
}

void ArchiveSink::finish(u64 now) {
    trace_.drain(now, true);
    end_file(now, true);
    archive_.finish(now);
}

bool ArchiveSink::is_full() const {
    return trace_.hit_size_limit() || (max_size_ && archive_.bytes_written() >= max_size_);
}

}  // namespace kvmpt
