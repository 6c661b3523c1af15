// SPDX-License-Identifier: GPL-2.0
// What the JSON of the commands and the data of the pages are made of.
#pragma once

#include <nlohmann/json.hpp>

#include "report/incidents.h"

namespace kvmpt {

using Json = nlohmann::ordered_json;

// One line of ASCII.
std::string dump(const Json& value);
// Local time in the form of ISO 8601, or null for 0.
Json describe_moment(u64 wall_time);
Json describe_days(const std::vector<Interval>& days);
Json describe(const Vm& vm);
Json describe(const TimeSplit& split);
Json describe(const Losses& losses);
Json describe(const Call& call, u32 depth = 0);
Json describe(const std::vector<Finding>& findings);
Json describe(const Incident& incident);

}  // namespace kvmpt
