// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <string>
#include <vector>

#include "base/types.h"

namespace kvmpt {

struct Symbol {
    u64 address = 0, size = 0;
    std::string name;
    char type = 't';     // as in kallsyms
    std::string module;  // likewise, without brackets
};

// Code symbols of /proc/kallsyms or a System.map, by address. Other lines are skipped.
std::vector<Symbol> parse_kallsyms(std::string_view text);
// The last symbol at or before `address` in a sorted list, or null.
const Symbol* symbol_before(const std::vector<Symbol>& symbols, u64 address);
void sort_by_address(std::vector<Symbol>& symbols);

}  // namespace kvmpt
