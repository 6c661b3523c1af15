// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "sources/exits/channel.h"
#include "sources/exits/tap.h"

namespace kvmpt {

// The module's records. It is pinned for as long as this lasts.
class ModuleTap : public Tap {
public:
    ModuleTap(const kvmpt_settings& settings, u32 cpus);

    Area* area() override { return area_ ? &*area_ : nullptr; }
    void read(const std::function<void(const Batch&)>& take) override;
    void follow_hotplug() override;

    Channel& channel() { return channel_; }

private:
    [[nodiscard]] Mapping map_rings(const kvmpt_settings& settings, u32 cpus) const;

    Channel channel_;
    Fd file_;
    std::optional<Area> area_;  // empty with the module of another release
};

}  // namespace kvmpt
