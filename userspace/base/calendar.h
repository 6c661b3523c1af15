// SPDX-License-Identifier: GPL-2.0
// Times of day, as people type and read them. Each is nanoseconds since 1970.
#pragma once

#include <string>

#include "base/types.h"

namespace kvmpt {

struct Moment {
    u64 time = 0;
    u64 begin = 0, end = 0;  // all that it may mean: "14:03" is a whole minute
};

// Takes what journalctl takes, and what it, date and we print. Throws if it is none, or could be
// two.
Moment parse_moment(std::string_view typed, u64 now);

// These three are in the local zone, like "2026-12-28 14:03:05", "CET" and
// "2026-12-28T14:03:05.250+01:00".
std::string format_moment(u64 time);
std::string zone_at(u64 time);
std::string format_iso(u64 time);
// Like "2026-12-28 14:03:05 to 14:10:00 CET".
std::string format_moments(u64 begin, u64 end);

}  // namespace kvmpt
