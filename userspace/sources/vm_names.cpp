// SPDX-License-Identifier: GPL-2.0
#include "sources/vm_names.h"

#include <fmt/ranges.h>

#include <set>

#include "base/error.h"
#include "base/text.h"
#include "sources/procfs.h"
#include "store/json.h"

namespace kvmpt {
namespace {

constexpr size_t longest_name = 255;

// JSON has no room for other bytes, so such a name is kept as a terminal shows it.
std::string as_utf8(const std::string& name) {
    const bool is_utf8 = json::parse(line_of(name)) == name;
    return is_utf8 ? name : printable(name);
}

// QEMU's -name takes "NAME" or "guest=NAME,debug-threads=on", and a comma in a value is doubled.
std::string qemu_guest_name(std::string_view value) {
    std::vector<std::string> options(1);
    for (size_t i = 0; i < value.size(); ++i) {
        const bool is_doubled_comma = value.substr(i).starts_with(",,");
        if (value[i] == ',' && !is_doubled_comma)
            options.emplace_back();
        else
            options.back() += value[i];
        if (is_doubled_comma) ++i;
    }
    for (const std::string& option : options)
        if (option.starts_with("guest=")) return option.substr(6);
    return contains(options[0], "=") ? "" : options[0];
}

// Cloud Hypervisor has no names, and Firecracker needs none, so managers name the socket of its API
// after the VM, or else that socket's directory.
std::string name_of_socket(std::string_view value) {
    static const std::set<std::string> nameless{
        "",    "api",         "ch",   "clh", "clh-api", "cloud-hypervisor",
        "fc",  "firecracker", "root", "run", "socket",  "tmp",
        "var", "vm",          "vmm",  "."};
    if (value.starts_with("fd=")) return "";
    if (value.starts_with("path=")) value.remove_prefix(5);
    const fs::path path = value.substr(0, value.find(','));
    std::string name = path.filename();
    for (const std::string_view ending :
         {".socket", ".sock", "-socket", "-sock", ".api", "-event-monitor-fifo"})
        if (name.ends_with(ending)) name.erase(name.size() - ending.size());
    if (nameless.contains(name)) name = path.parent_path().filename();
    return nameless.contains(name) ? "" : name;
}

// The last that is given, as "OPTION VALUE" or "OPTION=VALUE".
std::string_view value_of(const std::vector<std::string_view>& words, std::string_view option) {
    std::string_view value;
    for (size_t i = 1; i < words.size(); ++i) {
        if (words[i - 1] == option) value = words[i];
        if (words[i].starts_with(option) && words[i].substr(option.size()).starts_with('='))
            value = words[i].substr(option.size() + 1);
    }
    return value;
}

}  // namespace

std::string vm_name_in(std::string_view command_line) {
    const std::vector<std::string_view> words = split(command_line, {"\0", 1});
    const auto value = [&](std::string_view option) { return value_of(words, option); };
    for (const std::string& name :
         {qemu_guest_name(value("-name")),  // also of libvirt and Proxmox
          qemu_guest_name(value("--name")),
          std::string(value("--id")),  // Firecracker
          std::string(value("-id")),   // Proxmox's number
          name_of_socket(value("--api-socket")), name_of_socket(value("--api-sock")),
          name_of_socket(value("--event-monitor"))})  // libvirt's Cloud Hypervisor
        if (!name.empty()) return as_utf8(name.substr(0, longest_name));
    return "";
}

u32 find_vm(const std::string& name) {
    std::vector<u32> matches, swapped;
    std::set<std::string> others;
    for (const u32 pid : numbered_entries("/proc")) {
        const auto is_vmm = [&] { return has_descriptor(pid, "anon_inode:kvm-vm"); };
        const std::string command_line = command_line_of(pid);
        if (command_line.empty() && is_vmm()) swapped.push_back(pid);
        const std::string found = vm_name_in(command_line);
        if (found.empty() || !is_vmm()) continue;
        if (printable(found) == printable(name)) matches.push_back(pid);
        others.insert(found);
    }
    if (matches.size() > 1)
        throw Error("several VMs are named '{}'\nChoose one with -p: {}", name,
                    fmt::join(matches, ", "));
    if (!matches.empty()) return matches[0];
    if (!swapped.empty())
        throw Error(
            "'{}' may be a VM whose command line is in swap or locked, where kvmpt leaves "
            "it\nChoose one of those with -p: {}",
            name, fmt::join(swapped, ", "));
    if (others.empty())
        throw Error("no running VM has a name on its command line\nGive the VMM's pid with -p.");
    throw Error("no running VM is named '{}'\nThe running ones are: {}", name,
                fmt::join(others, ", "));
}

}  // namespace kvmpt
