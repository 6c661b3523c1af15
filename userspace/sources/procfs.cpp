// SPDX-License-Identifier: GPL-2.0
#include "sources/procfs.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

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

}  // namespace kvmpt
