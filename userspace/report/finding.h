// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "model/cause.h"
#include "report/recording.h"

namespace kvmpt {

// A stall that is shown to the user.
struct Finding {
    Recording* recording = nullptr;
    Stall exit;
    Cause cause;
    std::optional<Call> tree;  // empty without trace
    std::vector<Slice> slices;
    u64 resolution = 1;

    [[nodiscard]] const Vm& vm() const { return recording->facts().vm(exit.vm); }
    [[nodiscard]] std::string cause_text() const;
};

// Keeps the stalls with the highest latency, across recordings.
class Slowest {
public:
    explicit Slowest(size_t limit) : limit_(limit) {}

    void add(Recording& recording, const Stall& stall) {
        const bool is_slow_enough =
            kept_.size() < limit_ || (limit_ && stall.latency() > kept_.rbegin()->first);
        if (is_slow_enough && stall.has_latency()) keep(recording, stall);
    }
    // The slowest first, each with the cause that its records show.
    [[nodiscard]] std::vector<Finding> findings() const;

private:
    void keep(Recording& recording, const Stall& stall);

    size_t limit_;
    std::multimap<u64, Finding, std::greater<>> kept_;
};

// Adds call trees where there is trace, and lets them refine the causes.
void add_call_trees(std::vector<Finding>& findings, bool with_slices = false);

}  // namespace kvmpt
