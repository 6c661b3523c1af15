// SPDX-License-Identifier: GPL-2.0
#include "sources/procfs.h"

#include <fmt/format.h>
#include <linux/seccomp.h>
#include <pthread.h>

#include <algorithm>
#include <thread>

#include "base/error.h"
#include "base/priorities.h"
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

// From a line of /proc/PID/status, like "Tgid:". Empty if there is no such line or task.
std::optional<u64> status_number(u32 task, std::string_view key) {
    const std::string status = read_file(fmt::format("/proc/{}/status", task)).value_or("");
    for (const std::string_view line : split(status, "\n"))
        if (line.starts_with(key)) return to_number(split(line, " \t").at(1));
    return {};
}

// Empty if the process has no memory any more.
std::optional<u64> kib_in_swap(u32 pid) { return status_number(pid, "VmSwap:"); }

bool is_in_memory(const Fd& page_map, u64 begin, u64 end) {
    constexpr u64 present = 1ULL << 63;
    for (u64 page = begin / page_size; page * page_size < end; ++page) {
        u64 entry = 0;
        const ssize_t size =
            pread(page_map.get(), &entry, sizeof(entry), off_t(page * sizeof(entry)));
        if (size < 0 || !(entry & present)) return false;
    }
    return true;
}

// The recorder waits for it, and would lose records while it queued behind busy vCPUs.
void start_above_vcpus(std::packaged_task<std::string()> task) {
    constexpr sched_param parameters{priority_above_vcpus};
    std::promise<void> raised;
    // If it had ended already, the priority could go to this thread.
    std::thread thread([task = std::move(task), start = raised.get_future()]() mutable {
        start.wait();
        task();
    });
    pthread_setschedparam(thread.native_handle(), SCHED_FIFO, &parameters);
    raised.set_value();
    thread.detach();
}

}  // namespace

bool has_descriptor(u32 pid, std::string_view target) {
    const std::string descriptors = fmt::format("/proc/{}/fd", pid);
    return std::ranges::any_of(numbered_entries(descriptors), [&](u32 number) {
        std::error_code gone;
        return fs::read_symlink(fmt::format("{}/{}", descriptors, number), gone) == target;
    });
}

bool has_memory(u32 pid) { return kib_in_swap(pid).has_value(); }

std::future<std::string> read_unless_locked(std::function<std::string()> read, u64 patience) {
    constexpr u64 step = 10 * millisecond;
    const auto reader = std::make_shared<std::atomic<u32>>();
    std::packaged_task<std::string()> task([reader, read = std::move(read)] {
        *reader = gettid();
        return read();
    });
    std::future<std::string> result = task.get_future();
    start_above_vcpus(std::move(task));
    for (u64 locked = 0; locked < patience;) {
        if (result.wait_for(std::chrono::nanoseconds(step)) == std::future_status::ready) break;
        locked = state_of_thread(*reader) == 'D' ? locked + step : 0;
    }
    return result;
}

bool is_ready(const std::future<std::string>& result) {
    return result.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

std::string command_line_of(u32 pid) {
    auto words = read_unless_locked([pid] { return first_command_line_of(pid); }, 1 * second);
    return is_ready(words) ? words.get() : "";
}

// The kernel would hold the process's mmap_lock while it fetched a page.
std::string first_command_line_of(u32 pid) {
    const Fd page_map = try_open(fmt::format("/proc/{}/pagemap", pid));
    const Fd memory = try_open(fmt::format("/proc/{}/mem", pid));
    // Without the right to trace it, we have only the total.
    if (!page_map || !memory)
        return kib_in_swap(pid) == 0 ? read_file(fmt::format("/proc/{}/cmdline", pid)).value_or("")
                                     : "";

    constexpr size_t arg_start = 48 - 3, arg_end = 49 - 3;
    const std::vector<std::string> fields = stat_fields(fmt::format("/proc/{}/stat", pid));
    if (fields.size() <= arg_end) return "";
    const u64 begin = to_number(fields[arg_start]).value_or(0);
    const u64 end = to_number(fields[arg_end]).value_or(0);
    if (end <= begin || !is_in_memory(page_map, begin, end)) return "";
    std::string words(end - begin, 0);
    words.resize(
        std::max<ssize_t>(pread(memory.get(), words.data(), words.size(), off_t(begin)), 0));
    return words;
}

char state_of_thread(u32 tid) {
    const std::vector<std::string> fields =
        stat_fields(fmt::format("/proc/{0}/task/{0}/stat", tid));
    return fields.empty() ? '\0' : fields[0][0];
}

bool has_seccomp_filter(u32 pid) {
    return std::ranges::any_of(threads_of(pid), [](u32 tid) {
        return status_number(tid, "Seccomp:") == SECCOMP_MODE_FILTER;
    });
}

std::vector<u32> numbered_entries(const std::string& directory) {
    std::vector<u32> ids;
    std::error_code gone;
    for (fs::directory_iterator entry(directory, gone), end; entry != end; entry.increment(gone))
        if (const auto id = to_number(entry->path().filename().native())) ids.push_back(*id);
    return ids;
}

std::vector<u32> threads_of(u32 pid) { return numbered_entries(fmt::format("/proc/{}/task", pid)); }

u32 process_of(u32 task) {
    if (const auto pid = status_number(task, "Tgid:")) return *pid;
    throw Error("there is no process {}\nGive the pid of the VMM; pgrep -a qemu shows QEMU's.",
                task);
}

}  // namespace kvmpt
