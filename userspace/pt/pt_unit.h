// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <optional>
#include <set>

#include "perfdata/format.h"

namespace kvmpt {

// What the PT unit of one or more CPUs offers. The masks have a bit per setting.
struct PtFeatures {
    bool present = false;
    u32 mtc_periods = 0, cyc_thresholds = 0, psb_periods = 0;

    [[nodiscard]] PtFeatures operator&(const PtFeatures& other) const {
        return {present && other.present, mtc_periods & other.mtc_periods,
                cyc_thresholds & other.cyc_thresholds, psb_periods & other.psb_periods};
    }
    // An intel_pt config with the best timing that these allow.
    [[nodiscard]] u64 config() const;
};

struct PtUnit {
    u32 type = 0;  // of the PMU
    PtFeatures common;
    std::set<u32> cpus_without;
    bool cpus_differ = false;

    // Empty if the kernel has no intel_pt PMU.
    static std::optional<PtUnit> detect();
    static std::optional<u32> pmu_type();

    [[nodiscard]] perf_event_attr attr(bool trace_guest) const;
    [[nodiscard]] perfdata::PtInfo info(const perfdata::Clock& clock, bool snapshot) const;
};

}  // namespace kvmpt
