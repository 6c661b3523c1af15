// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "analysis/summary.h"
#include "capture/collector.h"

namespace kvmpt {

// Counts exits as they happen.
class Monitor : private Listener {
public:
    explicit Monitor(const Target& target);

    // Returns the time since the last summary.
    u64 poll();
    Summary summarize();

private:
    void on_events(std::span<const Event> events) override;

    Losses losses_;
    Timeline timeline_;
    Rows rows_;
    Collector collector_;
    Tracker tracker_;
    u64 since_, now_;
};

}  // namespace kvmpt
