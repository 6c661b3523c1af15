// SPDX-License-Identifier: GPL-2.0
// The JSON form of a chain in a recording.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "model/chain.h"

namespace kvmpt {

void to_json(nlohmann::json& out, const Chain& chain);
// Throws unless each index in it is in range.
void from_json(const nlohmann::json& in, Chain& chain);

}  // namespace kvmpt
