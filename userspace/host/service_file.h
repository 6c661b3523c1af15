// SPDX-License-Identifier: GPL-2.0
// The file that has the options of kvmpt.service.
#pragma once

#include <vector>

#include "base/files.h"

namespace kvmpt {

constexpr const char *service_file = "/etc/default/kvmpt", *service_variable = "KVMPT_OPTIONS";

// The variable's value in a file of shell assignments; empty if it is not set. Throws, with the
// number of the line, at anything that might be a failed try to set it.
std::optional<std::string> options_in(std::string_view text);
// Splits at blanks outside quotes.
std::vector<std::string> words_in(std::string_view text);

}  // namespace kvmpt
