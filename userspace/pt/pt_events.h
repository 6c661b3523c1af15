// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <functional>

#include "base/files.h"
#include "model/losses.h"
#include "pt/pt_unit.h"
#include "sources/perf_ring.h"

namespace kvmpt {

// Without the module, the kernel's own aux_pause keeps guests out of the trace: two tracepoint
// events in each PT event's group pause and resume it.
// Why that cannot be done on this host; empty if it can.
std::string obstacle_to_steering(const PtUnit& unit);

class Steering {
public:
    // Adds the two to the group of `pt`, which must be disabled. Throws if it cannot.
    Steering(const Fd& pt, u32 cpu);

    // A BPF program on kvm_entry can keep that tracepoint from perf's events, and so undo the
    // pause.
    [[nodiscard]] bool is_sure() const;

private:
    Fd pause_, resume_;
};

// What the buffers of all CPUs share.
struct PtSetup {
    perf_event_attr attr{};
    u64 size = 0;
    bool overwrite = false;
    bool is_steered = false;   // only for events of all tasks
    bool may_be_busy = false;  // a CPU whose unit has another owner counts as gone
    Losses& losses;
    // Brings the head of a CPU's exclude_guest event up to the present, without stopping it.
    std::function<void(u32 cpu)> flush;
    // A jump in the offset marks a gap.
    std::function<void(u32 cpu, u64 offset, Bytes first, Bytes rest)> on_trace;
    std::function<void(const perfdata::Record&, const perfdata::Origin&)> on_record;
    // May be empty. It can change trace before anything reads it.
    std::function<void(u32 cpu, std::span<u8> trace, bool after_gap)> correct;
};

// One CPU's PT events, and the rings that they share. Enabling, disabling and flushing them
// interrupts that CPU.
class PtEvents {
public:
    static constexpr u64 record_ring_size = 512 * kib;

    // With no threads, traces every task. Is false if the CPU or the threads are gone.
    PtEvents(const PtSetup& setup, u32 cpu, const std::vector<u32>* threads, u64 first_offset);
    virtual ~PtEvents();

    explicit operator bool() const { return !events_.empty(); }
    [[nodiscard]] int fd() const { return events_[0].get(); }
    // In the recording's trace of this CPU.
    [[nodiscard]] u64 offset() const { return offset_; }
    // Traces one more thread, unless it has ended or inherited the event.
    void follow(u32 tid);
    void enable();
    void disable();
    // Enables the tasks' events that are off but should be on. That interrupts no CPU for the rest.
    void revive_tasks();
    [[nodiscard]] bool keeps_guests_out() const { return !steering_ || steering_->is_sure(); }

protected:
    [[nodiscard]] perf_event_mmap_page& page() const { return records_->page(); }
    [[nodiscard]] u64 head() const;
    // Returns the new head.
    u64 flush();
    // Passes on what the recording needs. Returns where in the ring the CPU first ran out of
    // room, or `forever`.
    u64 drain_records();

    const PtSetup& setup_;
    u32 cpu_;
    bool is_per_task_;
    std::vector<Fd> events_;
    std::optional<Steering> steering_;
    std::optional<PerfRing> records_;
    Mapping trace_;
    bool is_enabled_ = false, has_begun_ = false;
    u64 offset_;
};

}  // namespace kvmpt
