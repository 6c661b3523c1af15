// SPDX-License-Identifier: GPL-2.0
// The kernel's disks and cgroups, as an operator knows them.
#pragma once

#include <string>

#include "base/types.h"
#include "sources/kernel/bpf/records.h"

namespace kvmpt {

// Like "9 (acpi)".
std::string with_alias(const std::string& name, const std::string& alias);
// These take the kernel's own number. Like "253:0", "san" or else nothing, and "dm-0 (san)".
std::string disk_number(u64 device);
std::string mapper_name(u64 device);
std::string disk_name(u64 device);
std::string path_of(const probe_cgroup& cgroup);

}  // namespace kvmpt
