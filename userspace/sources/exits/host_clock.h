// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <functional>

#include "sources/perf_ring.h"

namespace kvmpt {

// The clock of a recording, and how the records' times become its times.
class HostClock {
public:
    // The BPF programs read CLOCK_MONOTONIC, and the module the TSC or else perf's clock.
    explicit HostClock(bool records_are_monotonic);

    u64 now();
    // For the records that are read next.
    const perfdata::Clock& of_records();
    // Empty if perf does not keep time by the TSC.
    [[nodiscard]] const std::optional<perfdata::Clock>& of_tsc() const { return tsc_; }
    // If so, it stands in for perf's own.
    [[nodiscard]] bool is_monotonic() const { return records_are_monotonic_ && !tsc_; }

private:
    bool records_are_monotonic_;
    std::optional<perfdata::Clock> tsc_;
    perfdata::Clock records_;
    // Where nothing else tells the time, this thread's context switches do.
    Fd switches_;
    std::optional<PerfRing> ring_;
    u64 latest_ = 0;
};

// What to add to CLOCK_MONOTONIC to get `other`, and by how much that may be wrong.
std::pair<u64, u64> offset_from_monotonic(const std::function<u64()>& other);

}  // namespace kvmpt
