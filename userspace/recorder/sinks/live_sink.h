// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "report/summary.h"
#include "sources/module/module_source.h"

namespace kvmpt {

// Counts exits as they happen.
class Monitor : private EventListener {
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
    ModuleSource collector_;
    ExitTracker tracker_;
    u64 since_, now_;
};

}  // namespace kvmpt
