// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "pt/guest_time.h"
#include "pt/pt_events.h"
#include "pt/pt_unit.h"
#include "recorder/archive/archive.h"

namespace kvmpt {

// Intel PT on all recorded CPUs, on its way into the archive.
class PtCapture {
public:
    // Opens the events, disabled. `watch` gets each descriptor that signals new trace.
    PtCapture(const RecordOptions& options, const PtUnit& unit, u8 isa, ModuleSource& collector,
           Losses& losses, std::function<void(int)> watch);

    void start(Archive& archive);
    void add_cpus(const std::set<u32>& cpus);
    void drain(u64 now, bool all);
    // Saves a CPU's trace since `time`, and returns the time at which what it saved begins.
    std::optional<u64> snapshot(u32 cpu, u64 time);
    void snapshot_all();
    void forget_snapshots();
    void stop();

    void on_guest_clock(u32 cpu, const GuestClock& clock) {
        guest_times_.try_emplace(cpu, isa_).first->second.add(clock);
    }
    [[nodiscard]] u64 bytes() const { return bytes_; }
    [[nodiscard]] bool hit_size_limit() const { return hit_size_limit_; }

private:
    void write(u32 cpu, u64 offset, Bytes first, Bytes rest);

    const RecordOptions& options_;
    std::set<u32> cpus_without_pt_;
    u8 isa_;
    ModuleSource& collector_;
    std::function<void(int)> watch_;
    Archive* archive_ = nullptr;
    PtBuffer::Setup setup_;
    std::map<u32, PtBuffer> buffers_;
    std::map<u32, GuestTime> guest_times_;
    u64 last_drain_ = 0, bytes_ = 0;
    bool hit_size_limit_ = false;
};

}  // namespace kvmpt
