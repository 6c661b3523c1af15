// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <string>
#include <tuple>

#include "base/interval.h"
#include "base/units.h"
#include "model/event.h"
#include "model/vm.h"

namespace kvmpt {

// The flight recorder says this often how far a stall that goes on has come.
constexpr u64 open_stall_period = 10 * second;

// A stall that the flight recorder caught, in brief.
struct Catch {
    using Key = std::tuple<u64, u64, u32>;

    u64 run = 0;  // of the recorder
    u32 tid = 0;
    u64 begin = 0, end = 0, latency = 0;
    u64 wall_time = 0;  // at which the guest began to wait
    bool is_finished = false;
    Vm vm;
    u16 vcpu = 0;
    std::string reason;

    struct Verdict {
        std::string kind, text;
        std::string subject;  // tells two causes of one kind apart, such as two disks
        double share = 0;
        bool is_from_chain = false;
        bool is_pending = false;  // the stall's end will tell more
    } cause;

    bool was_found = false;  // under way when its recorder started
    bool is_sum = false;
    // These four include the shorter stalls that a sum stands for. The times are on the wall clock.
    u64 stalls = 1, total = 0, from = 0, until = 0;

    [[nodiscard]] std::string id() const {
        return std::to_string(tid) + "@" + format_timestamp(begin);
    }
    [[nodiscard]] bool is_request() const { return vcpu == unknown_vcpu; }
    [[nodiscard]] Key key() const { return {run, begin, tid}; }
    [[nodiscard]] Interval when() const { return {from, until}; }

    // Takes in what was noted of the same stall later.
    void update(Catch later) {
        const bool is_outdated = cause.is_pending && later.is_finished;
        if (cause.is_from_chain && !later.cause.is_from_chain && !is_outdated)
            later.cause = std::move(cause);
        *this = std::move(later);
    }
};

// What the recorder has to tell of a stall. One that goes on for long is told of more than once.
struct CatchNews {
    enum class State : u8 { goes_on, ended, ended_with_vm, end_is_unseen };

    Catch stall;
    State state{};
    bool is_first = true;
    u64 new_time = 0;  // what it has cost since it was last told of
};

}  // namespace kvmpt
