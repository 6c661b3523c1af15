// SPDX-License-Identifier: GPL-2.0
// Asks the CPUs what their PT units can do, and picks settings.
#include "pt/pt_unit.h"

#include <cpuid.h>
#include <sched.h>

#include <thread>

#include "base/text.h"
#include "sources/cpus.h"

namespace kvmpt {

using namespace perfdata;

namespace {

const char* const sysfs = "/sys/bus/event_source/devices/intel_pt/";

struct Cpuid {
    Cpuid(u32 leaf, u32 subleaf) { __get_cpuid_count(leaf, subleaf, &a, &b, &c, &d); }
    u32 a = 0, b = 0, c = 0, d = 0;
};

PtFeatures features_here() {
    constexpr u32 has_pt = 1 << 25, has_psb_and_cyc = 1 << 1, has_mtc = 1 << 3;
    const Cpuid basic(0x14, 0), detail(0x14, 1);
    const u32 psb_and_cyc = basic.b & has_psb_and_cyc ? detail.b : 0;
    return {(Cpuid(7, 0).b & has_pt) != 0, basic.b & has_mtc ? detail.a >> 16 : 0,
            psb_and_cyc & 0xffff, psb_and_cyc >> 16};
}

// The offered setting that is closest to `wanted` from below, or else the lowest.
u64 pick(u32 offered, u32 wanted) {
    const u32 below = offered & ((2U << wanted) - 1);
    return below ? std::bit_width(below) - 1 : std::countr_zero(offered);
}

}  // namespace

u64 PtFeatures::config() const {
    constexpr u64 explicit_branch_bit = 1, branches = 1 << 13, psb_period_shift = 24;
    constexpr u32 every_8_crystal_ticks = 3, after_64_cycles = 7, every_16_kib = 3;
    u64 config = explicit_branch_bit | branches | pt_tsc;
    if (mtc_periods)
        config |= pt_mtc | pick(mtc_periods, every_8_crystal_ticks) << pt_mtc_period_shift;
    if (cyc_thresholds)
        config |= pt_cyc | pick(cyc_thresholds, after_64_cycles) << pt_cyc_threshold_shift;
    if (psb_periods) config |= pick(psb_periods, every_16_kib) << psb_period_shift;
    return config;
}

std::optional<u32> PtUnit::pmu_type() { return to_number(read_line(fs::path(sysfs) / "type")); }

std::optional<PtUnit> PtUnit::detect() {
    const auto type = pmu_type();
    if (!type) return {};
    PtUnit unit{*type, features_here()};
    // Visiting every CPU would disturb those set aside for guests, so only hybrid parts get that.
    constexpr u32 is_hybrid = 1 << 15;
    if (!(Cpuid(7, 0).d & is_hybrid)) return unit;
    std::vector<PtFeatures> all;
    std::thread([&, cpus = online_cpus()] {
        for (const u32 cpu : cpus) {
            cpu_set_t only;
            CPU_ZERO(&only);
            CPU_SET(cpu, &only);
            if (sched_setaffinity(0, sizeof(only), &only) < 0) continue;
            if (const PtFeatures here = features_here(); here.present)
                all.push_back(here);
            else
                unit.cpus_without.insert(cpu);
        }
    }).join();
    if (!all.empty()) unit.common = all[0];
    for (const PtFeatures& one : all) {
        unit.common = unit.common & one;
        unit.cpus_differ |= one.config() != all[0].config();
    }
    return unit;
}

perf_event_attr PtUnit::attr(bool trace_guest) const {
    perf_event_attr attr{.type = type, .config = common.config()};
    attr.exclude_guest = !trace_guest;
    // A guest's calls share the stack behind compressed returns, and its code is seldom at hand.
    if (trace_guest) attr.config |= pt_noretcomp;
    return attr;
}

PtInfo PtUnit::info(const Clock& clock, bool snapshot) const {
    const Cpuid ratio(0x15, 0);
    return {.pmu_type = type,
            .clock = clock,
            .snapshot = snapshot,
            .tsc_ratio_numerator = ratio.b,
            .tsc_ratio_denominator = ratio.a,
            .max_nonturbo_ratio =
                to_number(read_line(fs::path(sysfs) / "max_nonturbo_ratio")).value_or(0)};
}

}  // namespace kvmpt
