// SPDX-License-Identifier: GPL-2.0
#include "sources/kernel/names.h"

#include <fmt/format.h>

#include "base/text.h"

namespace kvmpt {
namespace {

constexpr u32 minor_bits = 20;

// The kernel writes a space, for one, as \040.
std::string without_escapes(std::string_view path) {
    std::string plain;
    for (size_t i = 0; i < path.size(); ++i) {
        const auto byte = path[i] == '\\' ? to_number(path.substr(i + 1, 3), 8) : std::nullopt;
        plain += byte ? char(*byte) : path[i];
        if (byte) i += 3;
    }
    return plain;
}

}  // namespace

std::string text_in(std::span<const char> field) {
    return {field.data(), strnlen(field.data(), field.size())};
}

std::string with_alias(const std::string& name, const std::string& alias) {
    return alias.empty() ? name : fmt::format("{} ({})", name, alias);
}

u64 device_number(u64 major, u64 minor) { return major << minor_bits | minor; }

u64 device_number(std::string_view text) {
    const auto parts = split(text, ":");
    if (parts.size() != 2) return 0;
    return device_number(to_number(parts[0]).value_or(0), to_number(parts[1]).value_or(0));
}

std::string disk_number(u64 device) {
    return fmt::format("{}:{}", device >> minor_bits, device % (1 << minor_bits));
}

bool has_disk(u64 device) { return device >> minor_bits; }

fs::path folder_of_disk(u64 device) { return "/sys/dev/block/" + disk_number(device); }

std::string mapper_name(u64 device) { return read_line(folder_of_disk(device) / "dm/name"); }

std::string disk_name(u64 device, std::span<const probe_disk> known) {
    if (std::string alias = mapper_name(device); !alias.empty()) return alias;
    std::error_code gone;
    const fs::path target = fs::read_symlink(folder_of_disk(device), gone);
    if (!gone) return target.filename();
    const auto disk = std::ranges::find(known, device, &probe_disk::number);
    if (disk == known.end()) return disk_number(device);
    // Each path to a multipath NVMe disk is a hidden one, like nvme0c1n1 for nvme0n1.
    std::string name = text_in(disk->name);
    const size_t path = name.find('c');
    if (name.starts_with("nvme") && path < name.size()) name.erase(path, name.rfind('n') - path);
    return name;
}

// The service has mounts of its own, so this takes those of the first process.
std::string mount_of(u64 device) {
    enum : u8 { number = 2, root, mount };
    const std::string table = read_file("/proc/1/mountinfo").value_or("");
    const std::string wanted = disk_number(device);
    std::string found;
    for (const std::string_view line : split(table, "\n")) {
        const auto fields = split(line, " ");
        if (fields.size() <= mount || fields[number] != wanted) continue;
        if (fields[root] == "/") return without_escapes(fields[mount]);
        if (found.empty()) found = without_escapes(fields[mount]);
    }
    return found;
}

std::string path_of_file(u32 pid, i64 fd) {
    std::error_code gone;
    return fs::read_symlink(fmt::format("/proc/{}/fd/{}", pid, fd), gone);
}

std::string path_of(const probe_cgroup& cgroup) {
    std::string path = cgroup.levels > PROBE_CGROUP_LEVELS ? "..." : "";
    for (u32 level = std::min<u32>(cgroup.levels, PROBE_CGROUP_LEVELS); level-- > 0;)
        path += "/" + text_in(cgroup.names[level]);
    return path.empty() ? "/" : path;
}

}  // namespace kvmpt
