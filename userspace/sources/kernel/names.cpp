// SPDX-License-Identifier: GPL-2.0
#include "sources/kernel/names.h"

#include <fmt/format.h>

#include "base/files.h"

namespace kvmpt {

std::string with_alias(const std::string& name, const std::string& alias) {
    return alias.empty() ? name : fmt::format("{} ({})", name, alias);
}

std::string disk_number(u64 device) {
    constexpr u32 minor_bits = 20;
    return fmt::format("{}:{}", device >> minor_bits, device % (1 << minor_bits));
}

std::string mapper_name(u64 device) {
    return read_line("/sys/dev/block/" + disk_number(device) + "/dm/name");
}

std::string disk_name(u64 device) {
    std::error_code gone;
    const fs::path target = fs::read_symlink("/sys/dev/block/" + disk_number(device), gone);
    return gone ? disk_number(device) : with_alias(target.filename(), mapper_name(device));
}

std::string path_of(const probe_cgroup& cgroup) {
    std::string path = cgroup.levels > PROBE_CGROUP_LEVELS ? "..." : "";
    for (u32 level = std::min<u32>(cgroup.levels, PROBE_CGROUP_LEVELS); level-- > 0;) {
        const char* name = cgroup.names[level];
        path += "/" + std::string(name, strnlen(name, PROBE_CGROUP_NAME));
    }
    return path.empty() ? "/" : path;
}

}  // namespace kvmpt
