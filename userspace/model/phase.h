// SPDX-License-Identifier: GPL-2.0
// Where an exit's time goes.
#pragma once

#include <array>
#include <numeric>

#include "base/types.h"

namespace kvmpt {

// Files store these by number, so a new one goes at the end.
enum class Phase : u8 { kvm, vmm, waiting, blocked, halt_poll, halt_sleep };

struct PhaseInfo {
    Phase phase;
    const char* key;  // in JSON
    const char *name, *short_name;
    bool is_idle;  // the guest wanted nothing meanwhile
};

inline constexpr std::array phases{
    PhaseInfo{Phase::kvm, "kvm", "KVM in the kernel", "KVM", false},
    PhaseInfo{Phase::vmm, "vmm", "the VMM", "VMM", false},
    PhaseInfo{Phase::waiting, "waiting", "waiting for a CPU", "waiting for a CPU", false},
    PhaseInfo{Phase::blocked, "blocked", "blocked", "blocked", false},
    PhaseInfo{Phase::halt_poll, "halt_poll", "halt polling", "polling", true},
    PhaseInfo{Phase::halt_sleep, "halt_sleep", "halted, asleep", "asleep", true},
};

constexpr const PhaseInfo& info_of(Phase phase) { return phases[size_t(phase)]; }

struct TimeSplit {
    std::array<u64, phases.size()> parts{};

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

}  // namespace kvmpt
