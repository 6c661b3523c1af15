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

bool has_descriptor(u32 pid, std::string_view target) {
    const std::string descriptors = fmt::format("/proc/{}/fd", pid);
    return std::ranges::any_of(numbered_entries(descriptors), [&](u32 number) {
        std::error_code gone;
        return fs::read_symlink(fmt::format("{}/{}", descriptors, number), gone) == target;
    });
}

std::string command_line_of(u32 pid) {
    return read_file(fmt::format("/proc/{}/cmdline", pid)).value_or("");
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
