// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <string>

#include "symbols/elf.h"

namespace kvmpt {

// What a VMM's program says of its own release, without being run. Empty if it says nothing.
std::string version_in(const ElfFile& program);

}  // namespace kvmpt
