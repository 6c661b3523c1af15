// SPDX-License-Identifier: GPL-2.0
#include "diagnose/sightings.h"

#include <algorithm>
#include <map>

namespace kvmpt {

Blocker usual_blocker(const std::vector<Sighting>& sightings,
                      const std::function<bool(const Sighting&)>& fits) {
    std::map<Blocker, u64> times;
    const Sighting* last = nullptr;
    for (const Sighting& one : sightings) {
        if (!fits(one)) continue;
        // One that is the only look at a short sleep stands for the time since the sleep before.
        const u64 since = last ? std::min(one.since, last->time) : one.since;
        times[one.blocker] += 1 + one.time - std::min(one.time, since);
        last = &one;
    }
    const auto longest = std::ranges::max_element(times, {}, [](auto& one) { return one.second; });
    return longest == times.end() ? Blocker() : longest->first;
}

}  // namespace kvmpt
