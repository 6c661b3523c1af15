// SPDX-License-Identifier: GPL-2.0
// Catches in brief, and those that belong together.
#pragma once

#include "model/incident.h"
#include "report/finding.h"
#include "report/query.h"
#include "wording/story.h"

namespace kvmpt {

struct Incident {
    std::vector<Catch> stalls;  // the longest first
    IncidentTally tally;

    // The hardest hit first.
    [[nodiscard]] std::vector<std::string> vm_names() const;
};

// In order of time.
std::vector<Incident> group_into_incidents(std::vector<Catch> catches);
// Those with a selected stall. Each has all of its stalls, the selected ones first.
std::vector<Incident> find_incidents(Query& query);

}  // namespace kvmpt
