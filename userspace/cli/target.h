// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "cli/command.h"
#include "sources/target.h"

namespace kvmpt {

// What record and top watch, as typed.
struct TargetArguments {
    std::string pids, cpus;
    std::vector<std::string> vms;

    void declare(Options& options);
    // Throws if this host has no such process, VM or CPU.
    [[nodiscard]] Target resolve() const;
};

}  // namespace kvmpt
