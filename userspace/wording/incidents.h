// SPDX-License-Identifier: GPL-2.0
// Incidents, in words.
#pragma once

#include "model/incident.h"

namespace kvmpt {

// Like "web1, web2, web3, web4 and 36 more".
std::string vms_text(std::vector<std::string> names);
// Like "17 stalls cost 11.0s in the 14.2s from 14:03:05".
std::string extent_text(const IncidentTally& tally);
// Like "web1 stalled for 1.03s at ...". `more` comes after the cause.
std::string announcement_of(const Catch& one, std::string_view more = "");
std::string announcement_of(const JournalLine& line);

}  // namespace kvmpt
