// SPDX-License-Identifier: GPL-2.0
// The loaded programs of bpf/probes.bpf.c.
#pragma once

#include <string>

#include "base/types.h"
#include "sources/kernel/bpf/clues.h"

// It needs the types above.
#include <probes.skel.h>

namespace kvmpt {

// "name" or "name [module]"; "[kernel]" where there is none.
std::string kernel_symbol(probes_bpf& programs, u64 address, probe_asker asker);
// Of a lock's address with its tag.
std::string lock_name(probes_bpf& programs, u64 lock, probe_asker asker);

}  // namespace kvmpt
