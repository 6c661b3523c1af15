// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "sources/exits/area.h"

struct exits_bpf;

namespace kvmpt {

// The module's records from BPF programs, for a host without the module. Their clock is
// CLOCK_MONOTONIC.
class BpfTap {
public:
    // Throws if the kernel refuses the programs.
    BpfTap(const kvmpt_settings& settings, u32 cpus);

    [[nodiscard]] Area map_area() const;
    // How many records were never made, so far.
    [[nodiscard]] u64 misses() const;

private:
    std::unique_ptr<exits_bpf, void (*)(exits_bpf*)> programs_;
    kvmpt_settings settings_;
    u32 cpus_;
};

}  // namespace kvmpt
