// SPDX-License-Identifier: GPL-2.0
// What a recording holds beyond perf's own records. docs/perf.md has the format.
#pragma once

#include <kvmpt.h>

#include <variant>

#include "model/losses.h"
#include "model/stall.h"
#include "model/statistics.h"
#include "model/vm.h"
#include "timeline/timeline.h"

namespace kvmpt {

constexpr u32 format_version = 1;

// The first note of a file.
struct Info {
    u32 format = format_version;
    std::string release = KVMPT_RELEASE;
    u64 run = 0;          // nanoseconds since 1970 when the recorder started; its files share it
    u64 slower_than = 0;  // not 0 for a flight recording
    bool pt = false, guest_state = false, trace_guest = false;
    u64 slow_io = 0;        // 0 if the guests' I/O was not watched
    std::string unseen_io;  // why some or all of it was not, in a flight recording
};

// The recording reached `time`, with these losses since the last such note.
struct Progress {
    u64 time = 0;
    u64 wall_clock = 0;  // the same moment, in nanoseconds since 1970
    Losses losses;
    u64 counted_until = 0;  // in a flight recording, the end of the last period
};

// A flight recording's count of some exits.
struct Period {
    u64 begin = 0, end = 0;
    RowKey key;
    Row row;
};

// The same, of one disk's requests.
struct DiskPeriod {
    u64 begin = 0, end = 0;
    DiskKey key;
    DiskRow row;
};

// A Stall is one that the flight recorder caught. A later note about it replaces an earlier one,
// and so does a later Chain. An Excerpt adds to the earlier ones.
// std::monostate stands for a note of a later release.
using Note = std::variant<std::monostate, Info, Vm, Progress, Period, Stall, Excerpt, Chain,
                          DiskPeriod, UnseenIo>;

std::string encode_note(const Note& note);
Note decode_note(std::string_view text);

}  // namespace kvmpt
