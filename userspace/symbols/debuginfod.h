// SPDX-License-Identifier: GPL-2.0
// Files by their build id, from the servers in DEBUGINFOD_URLS.
#pragma once

#include "base/files.h"

namespace kvmpt::debuginfod {

// Until this is called, nothing is fetched: a recorder asks no server. Call it before any thread.
void allow();

enum class File : u8 { program, debug_info };
// False if no server has the file. Once none answers, that is told and none is asked again.
Fd fetch(File file, const std::string& build_id);

}  // namespace kvmpt::debuginfod
