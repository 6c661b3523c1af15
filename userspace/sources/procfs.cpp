// SPDX-License-Identifier: GPL-2.0
#include "sources/procfs.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include <set>

#include "base/text.h"
#include "symbols/elf.h"

namespace kvmpt {
namespace {

constexpr size_t longest_name = 255;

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

}  // namespace

bool has_descriptor(u32 pid, std::string_view target) {
    const std::string descriptors = fmt::format("/proc/{}/fd", pid);
    return std::ranges::any_of(numbered_entries(descriptors), [&](u32 number) {
        std::error_code gone;
        return fs::read_symlink(fmt::format("{}/{}", descriptors, number), gone) == target;
    });
}

std::string vm_name_in(std::string_view command_line) {
    std::string name;
    const std::vector<std::string_view> words = split(command_line, {"\0", 1});
    for (size_t i = 1; i < words.size(); ++i) {
        if (words[i - 1] == "-name" || words[i - 1] == "--name") name = qemu_guest_name(words[i]);
        if (words[i - 1] == "--id") name = words[i];
        if (words[i].starts_with("--id=")) name = words[i].substr(5);
    }
    return name.substr(0, longest_name);
}

std::string vm_name_of(u32 pid) {
    return vm_name_in(read_file(fmt::format("/proc/{}/cmdline", pid)).value_or(""));
}

char state_of_thread(u32 tid) {
    // The state follows the name, which may hold anything.
    const std::string status = read_file(fmt::format("/proc/{0}/task/{0}/stat", tid)).value_or("");
    const size_t name_end = status.rfind(") ");
    return name_end == std::string::npos ? '\0' : status[name_end + 2];
}

u64 switches_of_thread(u32 tid) {
    const std::string status =
        read_file(fmt::format("/proc/{0}/task/{0}/status", tid)).value_or("");
    u64 switches = 0;
    for (const std::string_view line : split(status, "\n"))
        if (line.starts_with("voluntary_ctxt") || line.starts_with("nonvoluntary_ctxt"))
            switches += to_number(split(line, "\t").back()).value_or(0);
    return switches;
}

bool has_seccomp_filter(u32 pid) {
    const std::string threads = fmt::format("/proc/{}/task", pid);
    return std::ranges::any_of(numbered_entries(threads), [&](u32 tid) {
        return contains(read_file(fmt::format("{}/{}/status", threads, tid)).value_or(""),
                        "\nSeccomp:\t2");
    });
}

std::vector<u32> numbered_entries(const std::string& directory) {
    std::vector<u32> ids;
    std::error_code gone;
    for (fs::directory_iterator entry(directory, gone), end; entry != end; entry.increment(gone))
        if (const auto id = to_number(entry->path().filename().native())) ids.push_back(*id);
    return ids;
}

u32 process_of(u32 task) {
    const std::string status = read_file(fmt::format("/proc/{}/status", task)).value_or("");
    for (const std::string_view line : split(status, "\n"))
        if (line.starts_with("Tgid:")) return to_number(trim(line.substr(5))).value_or(task);
    throw Error("there is no process {}\nGive the pid of the VMM; pgrep -a qemu shows QEMU's.",
                task);
}

u32 find_vm(const std::string& name) {
    std::vector<u32> matches;
    std::set<std::string> others;
    for (const u32 pid : numbered_entries("/proc")) {
        const std::string found = vm_name_of(pid);
        if (found.empty() || !has_descriptor(pid, "anon_inode:kvm-vm")) continue;
        if (found == name) matches.push_back(pid);
        others.insert(found);
    }
    if (matches.size() > 1)
        throw Error("several VMs are named '{}'\nChoose one with -p: {}", name,
                    fmt::join(matches, ", "));
    if (!matches.empty()) return matches[0];
    if (others.empty())
        throw Error("no running VM has a name on its command line\nGive the VMM's pid with -p.");
    throw Error("no running VM is named '{}'\nThe running ones are: {}", name,
                fmt::join(others, ", "));
}

Fd own_vdso() {
    Fd file(check(memfd_create("vdso", MFD_CLOEXEC), "copy the vdso"));
    if (const auto* header = reinterpret_cast<const Elf64_Ehdr*>(getauxval(AT_SYSINFO_EHDR))) {
        const Bytes all(reinterpret_cast<const u8*>(header),
                        header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr));
        check(write_all(file.get(), all) ? 0 : -1, "copy the vdso");
    }
    return file;
}

bool is_vdso(const perfdata::CodeMapping& mapping) {
    return mapping.path == "[vdso]" && mapping.start >= 4 * gib;
}

bool is_file(const perfdata::CodeMapping& mapping) {
    return mapping.path.starts_with('/') && !mapping.path.starts_with("//");
}

Fd open_mapped_file(const perfdata::CodeMapping& mapping) {
    std::array paths{fmt::format("/proc/{}/map_files/{:x}-{:x}", mapping.pid, mapping.start,
                                 mapping.start + mapping.size),
                     fmt::format("/proc/{}/root{}", mapping.pid, mapping.path), mapping.path};
    // The first waits for the process's memory map, which may be what has stalled. An id proves
    // any file to be the right one.
    if (!mapping.build_id.empty()) std::swap(paths[0], paths[1]);
    for (const std::string& path : paths) {
        std::error_code gone;
        if (!fs::is_regular_file(path, gone)) continue;
        if (Fd file = try_open(path);
            file && (mapping.build_id.empty() ||
                     ElfFile(Fd(dup(file.get()))).build_id() == mapping.build_id))
            return file;
    }
    return Fd();
}

}  // namespace kvmpt
