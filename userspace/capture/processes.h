// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <functional>
#include <map>
#include <set>
#include <unordered_map>

#include "base/files.h"
#include "perfdata/records.h"

namespace kvmpt {

// The VM's name in a VMM's NUL-separated command line, or an empty one.
std::string vm_name_in(std::string_view command_line);
// The numbered entries of a directory in /proc.
std::vector<u32> list_tasks(const std::string& directory);
// Whether one of its descriptors links to `target`, as /proc shows it.
bool has_descriptor(u32 pid, std::string_view target);
// Takes a pid or the id of any of its threads. Throws if there is no such process.
u32 process_of(u32 task);
// Throws unless exactly one running VM has this name.
u32 find_vm(const std::string& name);

// The host's processes, as /proc and then the sideband describe them.
class Processes {
public:
    struct Process {
        std::map<u32, std::string> thread_names;
        std::string command;
        std::map<u64, perfdata::CodeMapping> code;  // by address
        u64 born = 0, execed = 0;
        bool is_placed = false;  // whether is_target is known
        bool is_target = false, was_missing = false;
    };

    // With no targets, every process is one. Children of targets are targets.
    Processes(std::set<u32> targets, bool with_code);

    void scan();
    void apply(const perfdata::Record& record, u64 time);
    // Forgets processes that were already gone at the last call, and returns them.
    std::vector<u32> sweep();

    [[nodiscard]] const std::unordered_map<u32, Process>& all() const { return table_; }
    Process& operator[](u32 pid);
    [[nodiscard]] std::vector<u32> target_threads() const;

private:
    void scan_code(u32 pid, Process& process);

    std::set<u32> targets_;
    bool with_code_, wants_all_;
    std::unordered_map<u32, Process> table_;
    std::unordered_map<std::string, std::string> build_ids_;  // by device and inode, during a scan
};

// The file behind a process's mapping, even if it is deleted or in a chroot. False if it is gone.
Fd open_mapped_file(const perfdata::CodeMapping& mapping);

}  // namespace kvmpt
