// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "pt/claims.h"
#include "pt/guest_time.h"
#include "pt/pt_unit.h"
#include "pt/snapshot_buffer.h"
#include "pt/streaming_buffer.h"
#include "pt/trace_capture.h"
#include "sources/exits/live_source.h"

namespace kvmpt {

// Intel PT on all recorded CPUs.
class PtCapture : public TraceCapture {
public:
    enum class Mode : u8 {
        stream,
        snapshots,  // of all CPUs, on request
        flight,     // windows of single CPUs, which name their first task themselves
    };
    struct Options {
        Mode mode{};
        Target target;
        u64 aux_size = 0, max_size = 0;
        u8 isa = 0;
        bool trace_guest = false;
        bool lends = false;  // gives up the CPUs that other recorders ask for, and takes them back
        bool starts_at_exec = false;  // the target is a command that has not begun
    };

    // Opens the events, disabled. `watch` gets each descriptor that signals new trace.
    PtCapture(Options options, const PtUnit& unit, LiveSource& source, Losses& losses,
              std::function<void(int)> watch);

    void on_events(std::span<const Event> events) override;
    void on_guest_clock(u32 cpu, const GuestClock& clock) override {
        guest_time_of(cpu).add(clock);
    }
    void on_host_change(const std::set<u32>& cpus) override;

    void start(const Destination& destination) override;
    void drain(u64 now, bool is_checkpoint) override;
    std::optional<u64> snapshot(u32 cpu, u64 since, u64 until) override;
    void snapshot_all() override;
    void on_new_file() override;
    void stop() override;

    [[nodiscard]] bool is_tracing() const override { return true; }
    [[nodiscard]] u64 bytes() const override { return bytes_; }
    [[nodiscard]] bool hit_size_limit() const override { return hit_size_limit_; }

private:
    void add_cpus(const std::set<u32>& cpus);
    void retire(u32 cpu);
    void follow_borrowers(u64 now);
    bool keeps_guests_out();
    PtEvents* open(u32 cpu, const std::vector<u32>* threads);
    void for_each_buffer(const std::function<void(PtEvents&)>& act);
    [[nodiscard]] StreamingBuffer::Effort effort_at_checkpoint(u32 cpu,
                                                               const std::set<u32>& isolated) const;
    void write(u32 cpu, u64 offset, Bytes first, Bytes rest);
    GuestTime& guest_time_of(u32 cpu) {
        return guest_times_.try_emplace(cpu, options_.isa).first->second;
    }

    Options options_;
    std::set<u32> cpus_without_pt_;
    LiveSource& source_;
    std::function<void(int)> watch_;
    Destination destination_;
    PtSetup setup_;
    PtClaim claim_;
    std::set<u32> lent_, missing_;  // the second: those that were to be traced, and are not
    std::map<u32, u64> offsets_;    // where the next buffer of a CPU goes on
    Periodic borrower_timer_{100 * millisecond}, retry_timer_{1 * second},
        revival_timer_{1 * second};
    // The mode says which of the two is used.
    std::map<u32, StreamingBuffer> streams_;
    std::map<u32, SnapshotBuffer> rings_;
    std::map<u32, GuestTime> guest_times_;
    std::map<u32, u32> last_vcpus_;  // by CPU: the thread of its last exit since the checkpoint
    u64 last_drain_ = 0, bytes_ = 0;
    bool hit_size_limit_ = false, has_stopped_ = false, is_unsafe_ = false;
};

}  // namespace kvmpt
