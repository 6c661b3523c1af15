// SPDX-License-Identifier: GPL-2.0
// Kernel code that kallsyms does not list: the thunks of the ITS mitigation, seccomp and socket
// filters, and all of BPF where its symbols are hidden.
#pragma once

#include <functional>

#include "symbols/symbols.h"

namespace kvmpt {

// Fills the span with the kernel's memory at an address, and with zeros where there is none.
using ReadMemory = std::function<void(u64 address, std::span<u8> into)>;

// Each page of thunks and each BPF image in the modules' area, be it named or not, with a name
// and a size. They are known by their bytes, so no module's data is among them.
// `first` and `last` are addresses in that area that are known to be in use.
std::vector<Symbol> find_generated_code(const ReadMemory& read, u64 first, u64 last);

}  // namespace kvmpt
