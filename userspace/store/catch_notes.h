// SPDX-License-Identifier: GPL-2.0
#pragma once
// The JSON form of a catch's events. Reading throws unless each index is in range.

#include <nlohmann/json_fwd.hpp>

#include "timeline/timeline.h"

namespace kvmpt {

void to_json(nlohmann::json& out, const Excerpt& excerpt);
void from_json(const nlohmann::json& in, Excerpt& excerpt);
// Only 0.2.0 wrote these.
void from_json(const nlohmann::json& in, Chain& chain);

}  // namespace kvmpt
