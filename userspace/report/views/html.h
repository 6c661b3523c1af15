// SPDX-License-Identifier: GPL-2.0
// Pages that need nothing but themselves.
#pragma once

#include "report/incidents.h"
#include "report/summary.h"

namespace kvmpt {

std::string html_of(const Summary& summary);
// `incident` has the first of the findings, unless the recording is no flight recording.
std::string html_of(std::vector<Finding> findings, const Incident* incident, const Query& query);

}  // namespace kvmpt
