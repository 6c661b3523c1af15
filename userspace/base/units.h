// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <set>
#include <string>

#include "base/types.h"

namespace kvmpt {

// Each throws an Error with an example if the text does not parse.
u64 parse_time(std::string_view text);
u64 parse_size(std::string_view text);
std::set<u32> parse_cpus(std::string_view text);
// Of a time or a size.
bool is_unit(std::string_view text);
// The inverse of format_timestamp(); it may have fewer decimals.
std::optional<u64> parse_timestamp(std::string_view text);

// Three significant digits, but none finer than `resolution`.
std::string format_time(u64 time, u64 resolution = 1);
// Seconds, as perf script --ns prints them.
std::string format_timestamp(u64 time);
std::string format_size(u64 bytes);
std::string format_cpus(const std::set<u32>& cpus);

u64 monotonic_now();
u64 thread_cpu_time();
// Nanoseconds since 1970.
u64 wall_clock_now();

}  // namespace kvmpt
