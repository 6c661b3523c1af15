// SPDX-License-Identifier: GPL-2.0
// The parts of the perf.data format that <linux/perf_event.h> does not define.
#pragma once

#include <linux/perf_event.h>

#include <array>
#include <map>
#include <string>
#include <vector>

#include "base/types.h"

namespace kvmpt::perfdata {

constexpr u64 magic = 0x32454c4946524550;       // "PERFILE2"
constexpr u32 attr_size = PERF_ATTR_SIZE_VER7;  // perf 6.1 rejects a larger one
constexpr u64 max_record_size = 0xfff8;
constexpr u64 min_ignored_size = 80;  // perf 7.3 warns of a shorter record_ignored

enum UserRecord : u32 {
    record_attr = 64,
    record_ignored = 65,  // obsolete, and the only type that stock perf skips
    record_tracing_data = 66,
    record_build_id = 67,
    record_finished_round = 68,
    record_id_index = 69,
    record_auxtrace_info = 70,
    record_auxtrace = 71,
    record_time_conv = 79,
    record_feature = 80,
    record_compressed = 81,
    record_compressed2 = 83,
};

enum Feature : u32 {
    feature_reserved = 0,
    feature_tracing_data = 1,
    feature_build_id = 2,
    feature_hostname = 3,
    feature_osrelease = 4,
    feature_arch = 6,
    feature_nrcpus = 7,
    feature_cpudesc = 8,
    feature_cpuid = 9,
    feature_event_desc = 12,
    feature_auxtrace = 18,
    feature_dir_format = 24,
    feature_compressed = 27,
};
using Features = std::map<u32, std::vector<u8>>;

struct Section {
    u64 offset = 0, size = 0;
};

struct FileHeader {
    u64 magic = 0, size = 0, attr_size = 0;
    Section attrs, data, event_types;
    std::array<u64, 4> features{};
};

// Follows the record's header. The trace follows the record.
struct AuxtraceRecord {
    u64 size = 0, offset = 0, reference = 0;
    u32 index = 0, tid = 0, cpu = 0, reserved = 0;
};

struct Attribute {
    perf_event_attr attr{};
    std::vector<u64> ids;
    std::string name;
};

// Converts between the TSC and perf's clock.
struct Clock {
    u64 shift = 0, mult = 1, zero = 0;

    [[nodiscard]] u64 to_time(u64 tsc) const {
        return zero + u64(__uint128_t(tsc) * mult >> (shift & 63));
    }
    [[nodiscard]] u64 to_length(u64 ticks) const { return to_time(ticks) - zero; }
    [[nodiscard]] u64 to_tsc(u64 time) const {
        return u64((__uint128_t(time - zero) << (shift & 63)) / mult);
    }
};

// Bits of an intel_pt event's config, which are those of IA32_RTIT_CTL.
constexpr u64 pt_cyc = 1 << 1, pt_mtc = 1 << 9, pt_tsc = 1 << 10, pt_noretcomp = 1 << 11;
constexpr u64 pt_mtc_period_shift = 14, pt_cyc_threshold_shift = 19;

// The body of an AUXTRACE_INFO record for Intel PT.
constexpr u32 auxtrace_intel_pt = 1;
struct PtInfo {
    u32 type = auxtrace_intel_pt, reserved = 0;
    u64 pmu_type = 0;
    Clock clock;
    u64 has_time_zero = 1, tsc_bit = pt_tsc, noretcomp_bit = pt_noretcomp;
    u64 switch_source = 3;  // SWITCH_CPU_WIDE
    u64 snapshot = 0, per_cpu = 1;
    u64 mtc_bit = pt_mtc, mtc_period_bits = 15 << pt_mtc_period_shift;
    u64 tsc_ratio_numerator = 0, tsc_ratio_denominator = 0;
    u64 cyc_bit = pt_cyc, max_nonturbo_ratio = 0, filter_size = 0, has_event_trace = 0;
};

}  // namespace kvmpt::perfdata
