// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <optional>
#include <vector>

#include "base/units.h"
#include "model/phase.h"
#include "model/reasons.h"
#include "model/wait.h"

namespace kvmpt {

// A stretch of an exit in one phase.
struct Stretch {
    u64 begin = 0, end = 0;
    Phase phase{};
    bool on_cpu = true;
    bool is_for_page = false;  // only while blocked
    u16 cpu = 0;
    Party other;  // waiting: who had the CPU the longest; blocked: who woke the thread

    [[nodiscard]] u64 length() const { return end - begin; }
    [[nodiscard]] std::optional<Wait> wait() const {
        if (phase == Phase::waiting) return Wait{Wait::Kind::cpu, other};
        if (phase != Phase::blocked) return {};
        return Wait{is_for_page ? Wait::Kind::page : Wait::Kind::wake_up, other};
    }
};

// What a stall of many quick exits has beyond them.
struct Storm {
    // Files store these by number.
    enum class Target : u8 { unknown, port, address };

    u64 guest_time = 0;               // between the exits; it is in no phase
    Target target = Target::unknown;  // known only with --guest-state
    u64 address = 0;                  // or the port's number
};

// From a VM exit to the same thread's next VM entry.
struct Exit {
    // Files store these by number.
    enum class Ending : u8 {
        entry,
        open,       // it was still going on at `end`
        abandoned,  // the thread ended or left the recorded CPUs, or its vCPU changed threads
        lost,       // records that it may have had are missing
    };
    static constexpr size_t max_stretches = 512;

    u64 begin = 0, end = 0;
    u64 guest_since = 0;  // the entry before it; `begin` if that was lost, 0 if none was ever seen
    u32 pid = 0, tid = 0, vm = 0;
    u16 vcpu = 0;
    Reason reason;
    bool nested = false;
    Ending ending = Ending::entry;
    bool waited_for_page = false, got_page = false;
    bool is_tallied = false;    // the source looks for storms with it
    bool is_cut_short = false;  // it is open, and will never finish; no file has this
    u32 exits = 1;              // more in a stall that joins several
    TimeSplit split;
    std::vector<Stretch> stretches;  // in order; a very long exit lacks some from its middle
    WaitTimes unlisted_waits;        // those of the stretches that it lacks
    std::optional<Storm> storm;

    // How long the guest was kept waiting: all but the time that it was halted.
    [[nodiscard]] u64 latency() const { return end - begin - split.halted(); }
    [[nodiscard]] std::string id() const {
        return std::to_string(tid) + "@" + format_timestamp(begin);
    }
    // Counted by perf kvm stat too.
    [[nodiscard]] bool is_paired() const { return ending == Ending::entry && guest_since; }
    [[nodiscard]] bool has_latency() const {
        return ending == Ending::entry || ending == Ending::open;
    }
    // Of an abandoned exit: the stall that it was until then.
    [[nodiscard]] Exit cut_short() const {
        Exit stall = *this;
        stall.ending = Ending::open;
        stall.is_cut_short = true;
        return stall;
    }
    [[nodiscard]] bool lacks_stretches() const {
        return std::ranges::adjacent_find(stretches, [](const Stretch& one, const Stretch& next) {
                   return one.end < next.begin;
               }) != stretches.end();
    }
    [[nodiscard]] WaitTimes waits() const {
        WaitTimes times = unlisted_waits;
        for (const Stretch& stretch : stretches)
            if (const auto wait = stretch.wait()) times[*wait] += stretch.length();
        return times;
    }
};

// What kept a guest waiting once: one exit, or all the exits of one wait for a page or of one storm
// as if they were one.
// Exits are what is counted, and stalls are what is caught and explained.
using Stall = Exit;

}  // namespace kvmpt
