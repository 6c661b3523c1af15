// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <vector>

#include "base/files.h"
#include "model/slow_io.h"
#include "sources/target.h"

namespace kvmpt {

// What kvmpt record was asked for. A limit of 0 means none.
struct RecordOptions {
    static constexpr u64 least_keep = 2 * mib;  // four of the smallest files

    std::string output = "perf.data";
    Target target;
    bool system_wide = false;
    std::vector<std::string> command;
    bool command_is_target = false;
    u64 duration = 0, max_size = 0, aux_size = 0, slower_than = 0, keep = 0;
    bool compress = false, snapshot = false, guest_state = false, trace_guest = false;
    std::optional<u64> slow_io;  // 0 is off
    std::vector<std::string> guest_kernels;
    std::string metrics;
    bool is_service = false;

    [[nodiscard]] u64 io_threshold() const {
        return slower_than ? slow_io.value_or(default_slow_io) : 0;
    }
    // A flight recorder that is left to run works the causes out by itself.
    [[nodiscard]] bool gives_verdicts() const { return slower_than && (keep || !metrics.empty()); }
    // So does one that rotates its files outlast a disk that hangs or fills.
    [[nodiscard]] bool outlasts_its_disk() const { return slower_than && keep; }
    // A FIFO, a device or an open descriptor gets a stream too.
    [[nodiscard]] bool is_stream() const {
        return output == "-" || fs::is_fifo(output) || fs::is_character_file(output) ||
               output == "/dev/stderr" || output.starts_with("/dev/fd/");
    }
};

}  // namespace kvmpt
