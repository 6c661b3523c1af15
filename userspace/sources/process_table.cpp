// SPDX-License-Identifier: GPL-2.0
// Follows forks, execs, names and mappings.
#include "sources/process_table.h"

#include <fmt/format.h>

#include <csignal>

#include "base/text.h"
#include "sources/vm_names.h"

namespace kvmpt {

using namespace perfdata;

namespace {

std::vector<CodeMapping> code_in(const std::string& maps, u32 pid, CodeIdentifier& identifier) {
    std::vector<CodeMapping> code;
    for (const std::string_view line : split(maps, "\n")) {
        const std::vector<std::string_view> fields = split(line, " ");
        if (fields.size() < 5 || !contains(fields[1], "x") || fields.back() == "[vsyscall]")
            continue;
        const std::vector<std::string_view> range = split(fields[0], "-");
        const auto number = [](std::string_view text) { return to_number(text, 16).value_or(0); };
        const CodeMapping mapping{
            .pid = pid,
            .tid = pid,
            .start = number(range[0]),
            .size = number(range[1]) - number(range[0]),
            .offset = number(fields[2]),
            .path = fields.size() > 5 ? std::string(fields[5].begin(), line.end()) : "//anon",
            .inode = to_number(fields[4]).value_or(0),
            .is_writable_or_shared = contains(fields[1], "w") || contains(fields[1], "s")};
        const std::string device_and_inode = fmt::format("{} {}", fields[3], fields[4]);
        code.push_back(identifier.identified(mapping, CodeIdentifier::Search::through_process,
                                             device_and_inode));
    }
    return code;
}

}  // namespace

ProcessTable::ProcessTable(std::set<u32> targets, Code code)
    : targets_(std::move(targets)), code_(code) {}

ProcessTable::Process& ProcessTable::operator[](u32 pid) {
    Process& process = table_[pid];
    if (targets_.empty()) process.is_placed = process.is_target = true;
    return process;
}

void ProcessTable::scan_code(u32 pid, Process& process, CodeIdentifier& identifier) {
    constexpr u64 patience = 20 * millisecond;
    std::future<std::string> maps = read_unless_locked(
        [pid] { return read_file(fmt::format("/proc/{}/maps", pid)).value_or(""); }, patience);
    if (!is_ready(maps))
        locked_maps_[pid] = std::move(maps);
    else
        for (const CodeMapping& mapping : code_in(maps.get(), pid, identifier))
            process.add_code(mapping);
}

std::vector<CodeMapping> ProcessTable::take_late_code() {
    std::vector<CodeMapping> code;
    CodeIdentifier identifier;
    for (auto& [pid, maps] : locked_maps_)
        if (is_ready(maps))
            std::ranges::move(code_in(maps.get(), pid, identifier), std::back_inserter(code));
    std::erase_if(locked_maps_, [](const auto& one) { return !one.second.valid(); });
    return code;
}

void ProcessTable::scan() {
    CodeIdentifier identifier;
    for (const u32 pid : numbered_entries("/proc")) {
        Process& process = (*this)[pid];
        process.is_placed = true;
        process.is_target |= targets_.contains(pid);
        for (const u32 tid : threads_of(pid))
            process.thread_names[tid] = read_line(fmt::format("/proc/{}/task/{}/comm", pid, tid));
        process.command = process.thread_names[pid];
        if (code_ == Code::of_all || (code_ == Code::of_targets && process.is_target))
            scan_code(pid, process, identifier);
    }
}

void ProcessTable::apply(const Record& record, u64 time) {
    if (record.type == PERF_RECORD_COMM) {
        const Comm comm = parse_comm(record.body);
        Process& process = (*this)[comm.pid];
        process.thread_names[comm.tid] = comm.name;
        if (comm.pid == comm.tid) process.command = comm.name;
        if (record.misc & PERF_RECORD_MISC_COMM_EXEC) {
            process.code.clear();
            process.program = {};
            process.execed = time;
            const std::string words = reads_vm_names_ ? first_command_line_of(comm.pid) : "";
            if (!words.empty()) process.vm_name = vm_name_in(words);
        }
    } else if (record.type == PERF_RECORD_MMAP2) {
        const CodeMapping mapping = parse_mapping(record);
        (*this)[mapping.pid].add_code(mapping);
    } else if (record.type == PERF_RECORD_EXIT) {
        const auto end = Parser(record.body).get<Lineage>();
        if (auto name = (*this)[end.pid].thread_names.extract(end.tid))
            ended_[0][end.tid] = std::move(name.mapped());
    } else if (record.type == PERF_RECORD_FORK) {
        const auto fork = Parser(record.body).get<Lineage>();
        Process &parent = (*this)[fork.parent_pid], &child = (*this)[fork.pid];
        const auto name = parent.thread_names.find(fork.parent_tid);
        const std::string inherited =
            name == parent.thread_names.end() ? parent.command : name->second;
        // Another CPU's ring may have told of the child's exec already.
        if (fork.pid == fork.tid && child.execed < time) {
            child = {.command = inherited, .code = parent.code, .program = parent.program};
            for (auto& [start, mapping] : child.code) mapping.pid = mapping.tid = fork.pid;
        }
        if (fork.pid == fork.tid) {
            child.born = time;
            child.is_placed = true;
            child.is_target = parent.is_target;
        }
        child.thread_names.try_emplace(fork.tid, inherited);
    }
}

std::vector<u32> ProcessTable::sweep() {
    std::vector<u32> gone;
    for (auto& [pid, process] : table_) {
        const bool is_missing = pid && kill(pid_t(pid), 0) < 0 && errno == ESRCH;
        if (std::exchange(process.was_missing, is_missing) && is_missing) gone.push_back(pid);
    }
    for (const u32 pid : gone) table_.erase(pid);
    ended_[1] = std::exchange(ended_[0], {});
    return gone;
}

std::unordered_map<u32, std::string> ProcessTable::names_of(const std::set<u32>& tids) const {
    std::unordered_map<u32, std::string> found;
    const auto search = [&](const auto& names) {
        for (const auto& [tid, name] : names)
            if (tids.contains(tid)) found.try_emplace(tid, name);
    };
    for (const auto& [pid, process] : table_) search(process.thread_names);
    std::ranges::for_each(ended_, search);
    return found;
}

void ProcessTable::Process::add_code(const CodeMapping& mapping) {
    code.erase(code.lower_bound(mapping.start), code.lower_bound(mapping.start + mapping.size));
    code[mapping.start] = mapping;
    if (program.path.empty() && may_be_program(mapping) &&
        !contains(fs::path(mapping.path).filename().native(), ".so"))
        program = mapping;
}

std::vector<u32> ProcessTable::target_threads() const {
    std::vector<u32> threads;
    for (const auto& [pid, process] : table_)
        if (process.is_target) std::ranges::copy(threads_of(pid), std::back_inserter(threads));
    return threads;
}

}  // namespace kvmpt
