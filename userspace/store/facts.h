// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "store/notes.h"
#include "store/wall_clock.h"

namespace kvmpt {

// What is known of a recording, so far or in the end.
struct Facts {
    std::optional<Info> info;  // stock perf's files have none
    bool has_kvm_events = false;
    u64 first_time = forever, last_time = 0;
    u64 counted_until = 0;  // where a flight recording's periods end; 0 if it does not say
    WallClock wall_clock;
    std::string host, kernel, cpu;  // each may be empty
    Vms vms;
    std::unordered_map<u32, Interval> vm_lives;  // by serial; only an index has them
    std::unordered_map<u32, std::string> task_names;
    Losses losses;
    std::vector<std::string> damage;  // what could not be read, worded to follow the file's name

    [[nodiscard]] bool is_flight() const { return info && info->slower_than; }
    // A flight recording has such exits only where they surround one that it caught.
    [[nodiscard]] bool is_below_threshold(const HostTime& exit) const {
        return is_flight() && exit.latency() <= info->slower_than;
    }
    // The same for all files of one recorder.
    [[nodiscard]] u64 run() const { return info ? info->run : 0; }
    [[nodiscard]] const Vm& vm(u32 serial) const {
        static const Vm unknown{.command = "unknown"};
        const auto found = vms.find(serial);
        return found == vms.end() ? unknown : found->second;
    }
};

}  // namespace kvmpt
