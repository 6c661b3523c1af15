// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "cli/record.h"

namespace kvmpt {

struct ServiceSettings {
    RecordArguments arguments;
    std::string text;  // the options in force, and where they come from
};

// Always those of a flight recorder with a limit on disk. Throws, naming the file, if it is faulty.
ServiceSettings service_settings(const fs::path& file);

}  // namespace kvmpt
