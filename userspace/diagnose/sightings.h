// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <functional>

#include "timeline/events.h"

namespace kvmpt {

// What those that fit saw for the longest time; of no kind if none fits.
Blocker usual_blocker(const std::vector<Sighting>& sightings,
                      const std::function<bool(const Sighting&)>& fits);

}  // namespace kvmpt
