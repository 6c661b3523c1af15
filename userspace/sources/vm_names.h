// SPDX-License-Identifier: GPL-2.0
// What VMMs and their managers call a VM.
#pragma once

#include <string>

#include "base/types.h"

namespace kvmpt {

// From a VMM's command line, whose words end in NULs. Empty if it has none.
std::string vm_name_in(std::string_view command_line);
// Gives the pid. Throws unless exactly one running VM has this name.
u32 find_vm(const std::string& name);

}  // namespace kvmpt
