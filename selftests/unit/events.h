// SPDX-License-Identifier: GPL-2.0
// Made-up events of one vCPU thread.
#pragma once

#include "detect/exit_tracker.h"

namespace kvmpt {

constexpr u32 vcpu_thread = 7, other_thread = 9;
constexpr u64 hlt_exit = 12;  // on VMX

inline Event at(u64 time, Kind kind, u64 value = 0, u8 flags = 0, u32 tid = vcpu_thread) {
    return {
        .time = time, .value = value, .pid = 1, .tid = tid, .vm = 1, .kind = kind, .flags = flags};
}

inline std::vector<Exit> exits_of(const std::vector<Event>& events) {
    std::vector<Exit> exits;
    ExitTracker tracker([&](const Exit& one) { exits.push_back(one); });
    for (const Event& event : events) tracker.add(event);
    tracker.finish(events.back().time);
    return exits;
}

inline std::vector<Stall> stalls_of(const std::vector<Event>& events) {
    std::vector<Stall> stalls;
    ExitTracker tracker({}, [&](const Stall& one) { stalls.push_back(one); });
    for (const Event& event : events) tracker.add(event);
    tracker.finish(events.back().time);
    return stalls;
}

}  // namespace kvmpt
