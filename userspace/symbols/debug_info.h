// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "model/function.h"
#include "symbols/elf.h"

struct Dwfl;
struct Dwfl_Module;

namespace kvmpt {

// A file's symbols and source lines. Those of a stripped one come from the debug file with its
// build id: one of `debug_paths`, one in a directory among them, one in /usr/lib/debug, or a
// server's.
class DebugInfo {
public:
    DebugInfo(const ElfFile& file, std::vector<fs::path> debug_paths);
    DebugInfo(const DebugInfo&) = delete;
    DebugInfo& operator=(const DebugInfo&) = delete;
    ~DebugInfo();

    // By address.
    [[nodiscard]] std::vector<Symbol> code_symbols() const;
    // Empty where nothing is known.
    [[nodiscard]] SourceLines source_at(u64 address) const;

private:
    struct Search;

    std::unique_ptr<Search> search_;
    std::unique_ptr<Dwfl, void (*)(Dwfl*)> session_;
    Dwfl_Module* module_ = nullptr;
};

}  // namespace kvmpt
