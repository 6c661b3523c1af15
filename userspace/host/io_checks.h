// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "host/checks.h"
#include "sources/io/io_probes.h"

namespace kvmpt {

// Null, with the reason in `obstacle`, if this host refuses them.
std::unique_ptr<IoProbes> load_io_probes(const Host& host, u64 threshold, std::string& obstacle);
// What catching slow I/O needs, of the host and of each VM that runs.
std::vector<Check> check_io(const Host& host);

}  // namespace kvmpt
