// SPDX-License-Identifier: GPL-2.0
// kvmpt doctor --trace: records a small VM of its own, and judges the recording.
#pragma once

#include "host/checks.h"

namespace kvmpt::trial {

// With this option and a file, doctor is that VM, and writes the stall's length there.
constexpr const char* vm_option = "--be-the-vm";

// What a bug report needs to say about the host. It has no address.
Check describe_host(const Host& host);
// The recording is kept in `output`, unless that is empty.
std::vector<Check> run(const std::string& output);

}  // namespace kvmpt::trial
