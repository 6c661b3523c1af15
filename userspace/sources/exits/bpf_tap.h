// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "sources/exits/tap.h"

struct exits_bpf;

namespace kvmpt {

// The same records from BPF programs, for a host without the module. Their clock is
// CLOCK_MONOTONIC.
class BpfTap : public Tap {
public:
    // Throws if the kernel refuses the programs.
    BpfTap(const kvmpt_settings& settings, u32 cpus);
    ~BpfTap() override;

    Area* area() override { return &*area_; }
    [[nodiscard]] u64 misses() const override;

private:
    struct Destroy {
        void operator()(exits_bpf* programs) const;
    };

    std::unique_ptr<exits_bpf, Destroy> programs_;
    std::optional<Area> area_;
};

}  // namespace kvmpt
