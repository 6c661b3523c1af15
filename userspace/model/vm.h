// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <string>
#include <unordered_map>

#include "base/types.h"

namespace kvmpt {

struct Vm {
    u32 serial = 0;  // differs between all VMs that one recorder saw
    u32 pid = 0;
    u32 index = 0;     // among the VMs of its process, in the order they were seen
    std::string name;  // from the VMM's command line; may be empty
    std::string command;
    std::string path, build_id;  // of the VMM's program; known with a trace or stacks

    [[nodiscard]] const std::string& name_or_command() const {
        return name.empty() ? command : name;
    }
    // As short as it can be, where the pid may be long gone.
    [[nodiscard]] std::string name_or_label() const { return name.empty() ? label() : name; }
    [[nodiscard]] std::string label() const {
        const std::string suffix = index ? "." + std::to_string(index) : "";
        return name_or_command() + ":" + std::to_string(pid) + suffix;
    }
};

// By serial.
using Vms = std::unordered_map<u32, Vm>;

}  // namespace kvmpt
