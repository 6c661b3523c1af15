// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "symbols/elf.h"

namespace kvmpt {

// A file's code symbols, by address. Those of a stripped one come from the debug file with its
// build id: one of `debug_paths`, one in a directory among them, or one in /usr/lib/debug.
std::vector<Symbol> code_symbols(const ElfFile& file, const std::vector<fs::path>& debug_paths);

}  // namespace kvmpt
