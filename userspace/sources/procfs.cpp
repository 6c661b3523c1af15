// SPDX-License-Identifier: GPL-2.0
#include "sources/procfs.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace kvmpt {
namespace {

// Of /proc/PID/stat, from the third on. They follow the name, which may hold anything.
std::vector<std::string> stat_fields(const std::string& path) {
    const std::string status = read_file(path).value_or("");
    const size_t name_end = status.rfind(") ");
    if (name_end == std::string::npos) return {};
    const auto fields = split(std::string_view(status).substr(name_end + 2), " ");
    return {fields.begin(), fields.end()};
}

// Any user may ask this.
bool has_nothing_in_swap(u32 pid) {
    const std::string status = read_file(fmt::format("/proc/{}/status", pid)).value_or("");
    return contains(status, "\nVmSwap:\t       0 kB");
}

bool is_command_line_in_memory(u32 pid) {
    constexpr size_t arg_start = 48 - 3, arg_end = 49 - 3, env_end = 51 - 3;
    constexpr u64 present = 1ULL << 63;
    const std::vector<std::string> fields = stat_fields(fmt::format("/proc/{}/stat", pid));
    const Fd pages = try_open(fmt::format("/proc/{}/pagemap", pid));
    if (fields.size() <= env_end || !pages) return false;
    const auto address = [&](size_t field) { return to_number(fields[field]).value_or(0); };
    // A title that the process gave itself can run on into its environment, for up to a page.
    const u64 begin = address(arg_start);
    const u64 end = std::max(address(arg_end), std::min(address(env_end), begin + page_size));
    for (u64 page = begin / page_size; page * page_size < end; ++page) {
        u64 entry = 0;
        if (pread(pages.get(), &entry, sizeof(entry), off_t(page * sizeof(entry))) < 0 ||
            !(entry & present))
            return false;
    }
    return begin != 0;
}

}  // namespace

bool has_descriptor(u32 pid, std::string_view target) {
    const std::string descriptors = fmt::format("/proc/{}/fd", pid);
    return std::ranges::any_of(numbered_entries(descriptors), [&](u32 number) {
        std::error_code gone;
        return fs::read_symlink(fmt::format("{}/{}", descriptors, number), gone) == target;
    });
}

// The kernel would hold the process's mmap_lock while it fetched the page.
std::string command_line_of(u32 pid) {
    if (!has_nothing_in_swap(pid) && !is_command_line_in_memory(pid)) return "";
    return read_file(fmt::format("/proc/{}/cmdline", pid)).value_or("");
}

char state_of_thread(u32 tid) {
    const std::vector<std::string> fields =
        stat_fields(fmt::format("/proc/{0}/task/{0}/stat", tid));
    return fields.empty() ? '\0' : fields[0][0];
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
