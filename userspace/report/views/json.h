// SPDX-License-Identifier: GPL-2.0
#pragma once
// What the commands print for programs. Keys are only ever added; times are nanoseconds.

#include "host/checks.h"
#include "report/profile.h"
#include "report/summary.h"
#include "verify/audit.h"

namespace kvmpt {

// Each is one line of ASCII.
std::string json_of(const Summary& summary);
std::string json_of(const std::vector<Finding>& findings, const Query& query);
std::string json_of(const Comparison& comparison, const Query& query);
std::string json_of(const std::map<std::string, Profile>& profiles, const Query& query);
std::string json_of(const std::vector<Check>& checks, bool ok);
std::string json_of(const Audit& audit);
// An object with the name of each phase under its key.
std::string json_of_phases();
std::string json_string(std::string_view text);

}  // namespace kvmpt
