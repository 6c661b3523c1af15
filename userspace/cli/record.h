// SPDX-License-Identifier: GPL-2.0
// What kvmpt record shares with kvmpt service.
#pragma once

#include "cli/target.h"
#include "recorder/options.h"

namespace kvmpt {

struct RecordArguments {
    RecordOptions options;
    TargetArguments target;
    bool no_pt = false, require_pt = false, no_module = false;

    void declare(Options& declared);
    // Throws at what is wrong on any host.
    void validate() const;
};

int run_record(RecordArguments arguments);

struct ServiceSettings {
    RecordArguments arguments;
    std::string text;  // the options in force, and where they come from
};

// Always those of a flight recorder with a limit on disk. Throws, naming the file, if it is faulty.
ServiceSettings service_settings(const fs::path& file);

}  // namespace kvmpt
