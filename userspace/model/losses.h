// SPDX-License-Identifier: GPL-2.0
// What a recording lacks, by cause.
#pragma once

#include <array>
#include <string>

#include "base/types.h"

namespace kvmpt {

// In the order of loss_causes. Files store the keys.
enum class Loss : u8 {
    exits,
    records,
    sideband,
    trace_full,
    trace_partial,
    trace_unsaved,
    unwritten_exits,
    hotplug,
    labels,
    images,
    triggers,
    damaged,
};

struct LossCause {
    const char *key, *text;
};

constexpr std::array<LossCause, 12> loss_causes{{
    {"exits", "exits that overflowed the rings of records"},
    {"records", "other records that overflowed their rings, or that BPF missed"},
    {"sideband", "records that overflowed perf's rings"},
    {"trace_full", "stretches of trace, because the PT buffer was full (raise --aux-size)"},
    {"trace_partial", "stretches of trace that the CPU suppressed"},
    {"trace_unsaved",
     "bytes of trace that did not fit the disk or --max-size, or may hold a guest"},
    {"unwritten_exits", "exits that could not be written"},
    {"hotplug", "short stretches of trace and switches, after a CPU came online"},
    {"labels", "labels for stock perf, of vCPUs past the limit"},
    {"images", "code images that could not be saved"},
    {"triggers", "stalls that were only counted as exits, because too many came at once"},
    {"damaged", "parts of the recording that are cut off or corrupt"},
}};

struct Losses {
    std::array<u64, loss_causes.size()> counts{};

    u64& operator[](Loss cause) { return counts[size_t(cause)]; }
    u64 operator[](Loss cause) const { return counts[size_t(cause)]; }
    void add(const Losses& other);
    [[nodiscard]] Losses since(const Losses& earlier) const;
    [[nodiscard]] bool any() const { return counts != Losses().counts; }
    // "Lost: 12 exits that...", a line for each cause; empty if nothing was lost.
    [[nodiscard]] std::string describe() const;
};

}  // namespace kvmpt
