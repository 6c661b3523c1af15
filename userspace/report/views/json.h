// SPDX-License-Identifier: GPL-2.0
#pragma once
// What the commands print for programs. Keys are only ever added; times are nanoseconds.

#include "host/checks.h"
#include "report/incidents.h"
#include "report/profile.h"
#include "report/summary.h"
#include "verify/audit.h"

namespace kvmpt {

// Each is one line of ASCII.
std::string json_of(const Summary& summary);
std::string json_of(const std::vector<Finding>& findings, const Query& query);
std::string json_of(const std::vector<Incident>& incidents, const Query& query);
std::string json_of(const Comparison& comparison, const Query& query);
std::string json_of(const std::map<std::string, Profile>& profiles, const Query& query);
std::string json_of(const std::vector<Check>& checks, bool ok);
std::string json_of(const Audit& audit);
std::string json_string(std::string_view text);

}  // namespace kvmpt
