// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "base/periodic.h"
#include "pt/trace_capture.h"
#include "recorder/archive/archive.h"
#include "recorder/sink.h"

namespace kvmpt {

// What every sink that writes a recording does: the sideband, the trace, checkpoints and rotation.
class ArchiveSink : public Sink {
public:
    // A `max_size` of 0 is no limit.
    ArchiveSink(Archive& archive, TraceCapture& trace, u64 max_size)
        : archive_(archive), trace_(trace), max_size_(max_size) {}

    void on_guest_clock(u32 cpu, const GuestClock& clock) override {
        trace_.on_guest_clock(cpu, clock);
    }
    void on_vm(const Vm& vm) override { archive_.on_vm(vm); }
    void on_vm_gone(const Vm& vm) override { archive_.on_vm_gone(vm); }
    void on_sideband(const perfdata::Record& record, const perfdata::Origin& origin) override {
        archive_.on_sideband(record, origin);
    }
    void on_host_change(const std::set<u32>& cpus) override;

    void prepare() override;
    void start(u64 now) override;
    void tick(u64 now, const OpenStalls&) override;
    void stop() override { trace_.stop(); }
    void finish(u64 now) override;
    [[nodiscard]] bool is_done() const override { return archive_.error() || is_full(); }

    [[nodiscard]] bool is_full() const;
    // Of trace: stalls caught, or snapshots asked for.
    [[nodiscard]] virtual u64 snapshots() const = 0;

protected:
    // Returns whether the checkpoint is worth writing. `has_grown` is about the file.
    virtual bool prepare_checkpoint(u64 now, bool has_grown) = 0;
    virtual bool rotates(u64 /*now*/) { return archive_.is_due_to_rotate(); }
    void rotate(u64 now);
    // Adds what a file must end with.
    virtual void end_file(u64 /*now*/, bool /*is_last*/) {}

    Archive& archive_;
    TraceCapture& trace_;

private:
    void checkpoint(u64 now);

    u64 max_size_, size_at_checkpoint_ = 0;
    Periodic checkpoint_timer_{400 * millisecond};
};

}  // namespace kvmpt
