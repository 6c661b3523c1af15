// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "diagnose/diagnose.h"
#include "pt/decode/exit_decoder.h"
#include "report/selection.h"

namespace kvmpt {

// An exit that is shown to the user.
struct Finding {
    Recording* recording = nullptr;
    Exit exit;
    Cause cause;
    std::optional<Call> tree;  // empty without trace
    std::vector<Slice> slices;
    u64 resolution = 1;

    [[nodiscard]] const Vm& vm() const { return recording->facts().vm(exit.vm); }
};

// Keeps the exits with the highest latency, across recordings.
class Slowest {
public:
    explicit Slowest(size_t limit) : limit_(limit) {}
    void add(Recording& recording, const Exit& exit) {
        if (exit.has_latency() && limit_ &&
            (kept_.size() < limit_ || exit.latency() > kept_.rbegin()->first))
            keep(recording, exit);
    }
    // The slowest first, each with the cause that its records show.
    [[nodiscard]] std::vector<Finding> findings() const;

private:
    void keep(Recording& recording, const Exit& exit);

    size_t limit_;
    std::multimap<u64, Finding, std::greater<>> kept_;
};

// Adds call trees, and the causes that they show, where there is trace.
void add_call_trees(std::vector<Finding>& findings, bool with_slices = false);

}  // namespace kvmpt
