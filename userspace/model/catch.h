// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <string>
#include <tuple>

#include "base/interval.h"
#include "base/units.h"
#include "model/vm.h"

namespace kvmpt {

// The flight recorder says this often how far a stall that goes on has come.
constexpr u64 open_stall_period = 10 * second;

// A stall that the flight recorder caught, in brief.
struct Catch {
    u64 run = 0;  // of the recorder
    u32 tid = 0;
    u64 begin = 0, end = 0, latency = 0;
    u64 wall_time = 0;  // of `begin`
    bool is_finished = false;
    Vm vm;
    u16 vcpu = 0;
    std::string reason;

    struct Verdict {
        std::string kind, text;
        std::string subject;  // tells two causes of one kind apart, such as two disks
        double share = 0;
        bool is_from_chain = false;
    } cause;

    [[nodiscard]] std::string id() const {
        return std::to_string(tid) + "@" + format_timestamp(begin);
    }
    [[nodiscard]] std::tuple<u64, u64, u32> key() const { return {run, begin, tid}; }
    [[nodiscard]] Interval when() const { return {wall_time, wall_time + end - begin}; }

    // Takes in what was noted of the same stall later.
    void update(Catch later) {
        if (cause.is_from_chain && !later.cause.is_from_chain) later.cause = std::move(cause);
        *this = std::move(later);
    }
};

}  // namespace kvmpt
