// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <map>

#include "model/stall.h"

namespace kvmpt {

// Finds the port or address that most exits of a storm were for.
class StormTarget {
public:
    explicit StormTarget(Stall& storm) : storm_(storm) {}

    // Takes any exit's state, and leaves out those that are not of the storm.
    void add(const GuestState& state);
    // Notes it in the storm, if one has a third of the exits.
    void conclude();

private:
    Stall& storm_;
    std::map<std::pair<Storm::Target, u64>, u64> counts_;
    u64 exits_ = 0;
};

}  // namespace kvmpt
