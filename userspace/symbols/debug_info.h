// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "model/function.h"
#include "symbols/elf.h"

namespace kvmpt {

// A file's symbols and source lines. Those of a stripped one come from the debug file with its
// build id: one of `debug_paths`, one in a directory among them, one in /usr/lib/debug, or a
// server's.
class DebugInfo {
public:
    DebugInfo(const ElfFile& file, std::vector<fs::path> debug_paths);
    DebugInfo(const DebugInfo&) = delete;
    DebugInfo& operator=(const DebugInfo&) = delete;

    // By address.
    [[nodiscard]] std::vector<Symbol> code_symbols() const;
    // Empty where nothing is known.
    [[nodiscard]] SourceLines source_at(u64 address) const;

private:
    static int find_debug_file(Dwfl_Module* module, void** data, const char* name, Dwarf_Addr base,
                               const char* file, const char* link, GElf_Word checksum,
                               char** found);

    std::string build_id_, directories_;
    std::vector<fs::path> debug_paths_;
    char* search_path_ = nullptr;
    Dwfl_Callbacks callbacks_{.find_debuginfo = find_debug_file,
                              .section_address = dwfl_offline_section_address,
                              .debuginfo_path = &search_path_};
    Owned<Dwfl, dwfl_end> session_{dwfl_begin(&callbacks_)};
    Dwfl_Module* module_ = nullptr;
};

}  // namespace kvmpt
