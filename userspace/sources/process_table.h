// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "sources/mapped_code.h"
#include "sources/procfs.h"

namespace kvmpt {

// The host's processes, as /proc and then the sideband describe them.
class ProcessTable {
public:
    struct Process {
        std::map<u32, std::string> thread_names;
        std::string command;
        std::map<u64, perfdata::CodeMapping> code;  // by address
        perfdata::CodeMapping program;              // empty if it is not known
        u64 born = 0, execed = 0;
        bool is_placed = false;  // whether is_target is known
        bool is_target = false, was_missing = false;
        std::string vm_name;  // from its command line, if it began while we watched

        void add_code(const perfdata::CodeMapping& mapping);
    };

    enum class Code : u8 { of_none, of_targets, of_all };

    // With no targets, every process is one. Children of targets are targets.
    ProcessTable(std::set<u32> targets, Code code);

    // For a VMM may end before its first exit is read.
    void read_vm_names_at_exec() { reads_vm_names_ = true; }
    void scan();
    // That of processes which were locked during the scan, and are not any more. Apply it.
    std::vector<perfdata::CodeMapping> take_late_code();
    void apply(const perfdata::Record& record, u64 time);
    // Forgets processes that were already gone at the last call, and returns them.
    std::vector<u32> sweep();

    [[nodiscard]] const std::unordered_map<u32, Process>& all() const { return table_; }
    Process& operator[](u32 pid);
    [[nodiscard]] std::vector<u32> target_threads() const;
    // Also of those that ended lately.
    [[nodiscard]] std::unordered_map<u32, std::string> names_of(const std::set<u32>& tids) const;

private:
    void scan_code(u32 pid, Process& process, CodeIdentifier& identifier);

    std::set<u32> targets_;
    Code code_;
    bool reads_vm_names_ = false;
    std::unordered_map<u32, Process> table_;
    std::map<u32, std::future<std::string>> locked_maps_;  // by pid
    // Names, of this sweep and the last.
    std::array<std::unordered_map<u32, std::string>, 2> ended_;
};

}  // namespace kvmpt
