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

}  // namespace kvmpt
