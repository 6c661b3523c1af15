// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <array>
#include <numeric>
#include <vector>

#include "base/units.h"
#include "model/reasons.h"

namespace kvmpt {

// Where an exit's time goes. The values are stored in files.
enum class Phase : u8 { kvm, vmm, waiting, blocked, halt_poll, halt_sleep };
constexpr std::array phase_keys{"kvm", "vmm", "waiting", "blocked", "halt_poll", "halt_sleep"};
constexpr std::array phase_names{"KVM in the kernel", "the VMM",      "waiting for a CPU",
                                 "blocked",           "halt polling", "halted, asleep"};

struct TimeSplit {
    std::array<u64, phase_keys.size()> parts{};

    u64& operator[](Phase phase) { return parts[size_t(phase)]; }
    u64 operator[](Phase phase) const { return parts[size_t(phase)]; }
    [[nodiscard]] u64 total() const { return std::accumulate(parts.begin(), parts.end(), u64(0)); }
    [[nodiscard]] u64 halted() const {
        return (*this)[Phase::halt_poll] + (*this)[Phase::halt_sleep];
    }
    void add(const TimeSplit& other) {
        for (size_t i = 0; i < parts.size(); ++i) parts[i] += other.parts[i];
    }
};

// A stretch of an exit in one phase.
struct Stretch {
    u64 begin = 0, end = 0;
    Phase phase{};
    bool on_cpu = true;
    u16 cpu = 0;
    u32 other_tid = 0;  // waiting: who had the CPU the longest; blocked: who woke the thread
};

// From a VM exit to the same thread's next VM entry.
struct Exit {
    enum class Ending : u8 {
        entry,
        open,       // it was still going on at `end`
        abandoned,  // the thread ended or left the recorded CPUs, or its vCPU changed threads
        lost,       // records that it may have had are missing
    };
    static constexpr size_t max_stretches = 512;

    u64 begin = 0, end = 0;
    u64 guest_since = 0;  // the entry before it; `begin` if that was lost, 0 if none was ever seen
    u32 pid = 0, tid = 0, vm = 0;
    u16 vcpu = 0;
    Reason reason;
    bool nested = false;
    Ending ending = Ending::entry;
    TimeSplit split;
    std::vector<Stretch> stretches;  // in order; a very long exit lacks some from its middle

    // How long the guest was kept waiting: all but the time that it was halted.
    [[nodiscard]] u64 latency() const { return end - begin - split.halted(); }
    [[nodiscard]] std::string id() const {
        return std::to_string(tid) + "@" + format_timestamp(begin);
    }
    // Counted by perf kvm stat too.
    [[nodiscard]] bool is_paired() const { return ending == Ending::entry && guest_since; }
    [[nodiscard]] bool has_latency() const {
        return ending == Ending::entry || ending == Ending::open;
    }
};

}  // namespace kvmpt
