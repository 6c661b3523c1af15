// SPDX-License-Identifier: GPL-2.0
// What a recording holds beyond perf's own records. docs/perf.md has the format.
#pragma once

#include <variant>

#include "model/statistics.h"

namespace kvmpt {

constexpr u32 format_version = 1;

// The first note of a file.
struct Info {
    u32 format = format_version;
    std::string release = KVMPT_RELEASE;
    u64 run = 0;          // nanoseconds since 1970 when the recorder started; its files share it
    u64 slower_than = 0;  // not 0 for a flight recording
    bool pt = false, guest_state = false, trace_guest = false;
};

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
};
struct LossCause {
    const char *key, *text;
};
constexpr std::array<LossCause, 11> loss_causes{{
    {"exits", "exits that overflowed the module's rings"},
    {"records", "other records that overflowed the module's rings"},
    {"sideband", "records that overflowed perf's rings"},
    {"trace_full", "stretches of trace, because the PT buffer was full (raise --aux-size)"},
    {"trace_partial", "stretches of trace that the CPU suppressed"},
    {"trace_unsaved", "bytes of trace that did not fit the disk or --max-size"},
    {"unwritten_exits", "exits that could not be written"},
    {"hotplug", "short stretches of trace and switches, after a CPU came online"},
    {"labels", "labels for stock perf, of vCPUs past the limit"},
    {"images", "code images that could not be saved"},
    {"triggers", "slow exits that were only counted, because of the rate limit"},
}};

struct Losses {
    std::array<u64, loss_causes.size()> counts{};

    u64& operator[](Loss cause) { return counts[size_t(cause)]; }
    u64 operator[](Loss cause) const { return counts[size_t(cause)]; }
    void add(const Losses& other) {
        for (size_t i = 0; i < counts.size(); ++i) counts[i] += other.counts[i];
    }
    // "Lost: 12 exits that...", a line for each cause; empty if nothing was lost.
    [[nodiscard]] std::string describe() const;
};

// The recording reached `time`, with these losses since the last such note.
struct Progress {
    u64 time = 0;
    u64 wall_clock = 0;  // the same moment, in nanoseconds since 1970
    Losses losses;
};

// A flight recording's count of some exits.
struct Period {
    u64 begin = 0, end = 0;
    RowKey key;
    Row row;
};

// An Exit is one that the flight recorder caught. A later note about it replaces an earlier one.
// std::monostate stands for a note of a later release.
using Note = std::variant<std::monostate, Info, Vm, Progress, Period, Exit>;

std::string encode_note(const Note& note);
Note decode_note(std::string_view text);

}  // namespace kvmpt
