// SPDX-License-Identifier: GPL-2.0
#include "capture/processes.h"

#include <fmt/format.h>

#include <csignal>

#include "base/elf.h"
#include "base/text.h"

namespace kvmpt {

using namespace perfdata;

namespace {

constexpr size_t longest_name = 255;

// QEMU's -name takes "NAME" or "guest=NAME,debug-threads=on", and a comma in a value is doubled.
std::string qemu_guest_name(std::string_view value) {
    std::vector<std::string> options(1);
    for (size_t i = 0; i < value.size(); ++i) {
        if (value[i] != ',' || (value.substr(i + 1).starts_with(',') && ++i))
            options.back() += value[i];
        else
            options.emplace_back();
    }
    for (const std::string& option : options)
        if (option.starts_with("guest=")) return option.substr(6);
    return contains(options[0], "=") ? "" : options[0];
}

}  // namespace

bool has_descriptor(u32 pid, std::string_view target) {
    const std::string descriptors = fmt::format("/proc/{}/fd", pid);
    return std::ranges::any_of(list_tasks(descriptors), [&](u32 number) {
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

std::vector<u32> list_tasks(const std::string& directory) {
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
    for (const u32 pid : list_tasks("/proc")) {
        const std::string found =
            vm_name_in(read_file(fmt::format("/proc/{}/cmdline", pid)).value_or(""));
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

Fd open_mapped_file(const CodeMapping& mapping) {
    for (const std::string& path :
         {fmt::format("/proc/{}/map_files/{:x}-{:x}", mapping.pid, mapping.start,
                      mapping.start + mapping.size),
          fmt::format("/proc/{}/root{}", mapping.pid, mapping.path), mapping.path}) {
        std::error_code gone;
        if (!fs::is_regular_file(path, gone)) continue;
        if (Fd file = try_open(path);
            file && (mapping.build_id.empty() ||
                     ElfFile(Fd(dup(file.get()))).build_id() == mapping.build_id))
            return file;
    }
    return Fd();
}

Processes::Processes(std::set<u32> targets, bool with_code)
    : targets_(std::move(targets)), with_code_(with_code), wants_all_(targets_.empty()) {}

Processes::Process& Processes::operator[](u32 pid) {
    Process& process = table_[pid];
    if (wants_all_) process.is_placed = process.is_target = true;
    return process;
}

void Processes::scan_code(u32 pid, Process& process) {
    const std::string maps = read_file(fmt::format("/proc/{}/maps", pid)).value_or("");
    for (const std::string_view line : split(maps, "\n")) {
        const std::vector<std::string_view> fields = split(line, " ");
        if (fields.size() < 5 || !contains(fields[1], "x") || fields.back() == "[vsyscall]")
            continue;
        const std::vector<std::string_view> range = split(fields[0], "-");
        const auto number = [](std::string_view text) { return to_number(text, 16).value_or(0); };
        CodeMapping mapping{
            pid,
            pid,
            number(range[0]),
            number(range[1]) - number(range[0]),
            number(fields[2]),
            fields.size() > 5 ? std::string(fields[5].begin(), line.end()) : "//anon",
            ""};
        if (fields[4] != "0") {
            const auto [id, is_new] =
                build_ids_.try_emplace(fmt::format("{} {}", fields[3], fields[4]));
            if (is_new) id->second = ElfFile(open_mapped_file(mapping)).build_id();
            mapping.build_id = id->second;
        }
        process.code[mapping.start] = mapping;
    }
}

void Processes::scan() {
    for (const u32 pid : list_tasks("/proc")) {
        Process& process = (*this)[pid];
        process.is_placed = true;
        process.is_target |= targets_.contains(pid);
        for (const u32 tid : list_tasks(fmt::format("/proc/{}/task", pid)))
            process.thread_names[tid] = read_line(fmt::format("/proc/{}/task/{}/comm", pid, tid));
        process.command = process.thread_names[pid];
        if (with_code_ && process.is_target) scan_code(pid, process);
    }
    build_ids_.clear();
}

void Processes::apply(const Record& record, u64 time) {
    if (record.type == PERF_RECORD_COMM) {
        const Comm comm = parse_comm(record.body);
        Process& process = (*this)[comm.pid];
        process.thread_names[comm.tid] = comm.name;
        if (comm.pid == comm.tid) process.command = comm.name;
        if (record.misc & PERF_RECORD_MISC_COMM_EXEC) process.code.clear(), process.execed = time;
    } else if (record.type == PERF_RECORD_MMAP2) {
        const CodeMapping mapping = parse_mapping(record);
        auto& code = (*this)[mapping.pid].code;
        code.erase(code.lower_bound(mapping.start), code.lower_bound(mapping.start + mapping.size));
        code[mapping.start] = mapping;
    } else if (record.type == PERF_RECORD_EXIT) {
        const auto end = Parser(record.body).get<Lineage>();
        (*this)[end.pid].thread_names.erase(end.tid);
    } else if (record.type == PERF_RECORD_FORK) {
        const auto fork = Parser(record.body).get<Lineage>();
        Process &parent = (*this)[fork.parent_pid], &child = (*this)[fork.pid];
        const auto name = parent.thread_names.find(fork.parent_tid);
        const std::string inherited =
            name == parent.thread_names.end() ? parent.command : name->second;
        // Another CPU's ring may have told of the child's exec already.
        if (fork.pid == fork.tid && child.execed < time) {
            child = {.command = inherited, .code = parent.code};
            for (auto& [start, mapping] : child.code) mapping.pid = mapping.tid = fork.pid;
        }
        if (fork.pid == fork.tid)
            child.born = time, child.is_placed = true, child.is_target = parent.is_target;
        child.thread_names.try_emplace(fork.tid, inherited);
    }
}

std::vector<u32> Processes::sweep() {
    std::vector<u32> gone;
    for (auto& [pid, process] : table_) {
        const bool is_missing = pid && kill(pid_t(pid), 0) < 0 && errno == ESRCH;
        if (std::exchange(process.was_missing, is_missing) && is_missing) gone.push_back(pid);
    }
    for (const u32 pid : gone) table_.erase(pid);
    return gone;
}

std::vector<u32> Processes::target_threads() const {
    std::vector<u32> threads;
    for (const auto& [pid, process] : table_)
        if (process.is_target)
            std::ranges::copy(list_tasks(fmt::format("/proc/{}/task", pid)),
                              std::back_inserter(threads));
    return threads;
}

}  // namespace kvmpt
