// SPDX-License-Identifier: GPL-2.0
// Names of the kernel's things, as an operator knows them.
#pragma once

#include <span>

#include "base/files.h"
#include "sources/kernel/bpf/clues.h"

namespace kvmpt {

// Up to its first zero, if it has one.
std::string text_in(std::span<const char> field);
// Like "9 (acpi)"; just the name if there is no alias.
std::string with_alias(const std::string& name, const std::string& alias);

// A device's number is the kernel's own, with 20 bits for the minor one.
u64 device_number(u64 major, u64 minor);
// From a text like "253:0"; 0 for any other.
u64 device_number(std::string_view text);
// Like "253:0".
std::string disk_number(u64 device);
// A file system such as NFS has a number, and no disk.
bool has_disk(u64 device);
fs::path folder_of_disk(u64 device);
// Empty if it is not device-mapper's.
std::string mapper_name(u64 device);
// As lsblk has it. Only the probes know a disk that is hidden, or gone.
std::string disk_name(u64 device, std::span<const probe_disk> known = {});
// Empty if it is not mounted.
std::string mount_of(u64 device);

// Empty if it has been closed.
std::string path_of_file(u32 pid, i64 fd);
std::string path_of(const probe_cgroup& cgroup);

}  // namespace kvmpt
