// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "base/interval.h"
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

// What a vCPU's thread did on the host between two times.
struct HostTime {
    // Files store these by number.
    enum class Ending : u8 {
        entry,
        open,       // it was still going on at `end`
        abandoned,  // the thread ended or left the recorded CPUs, or its vCPU changed threads
        lost,       // records that it may have had are missing
    };
    // Whether it was under way when the recorder started. It may then have begun before `begin`.
    enum class Found : u8 { no, yes, after_signal };
    static constexpr size_t max_stretches = 512;

    u64 begin = 0, end = 0;
    u64 guest_since = 0;  // the entry before it; `begin` if that was lost, 0 if none was ever seen
    u32 pid = 0, tid = 0, vm = 0;
    u16 vcpu = 0;
    Reason reason;
    bool nested = false;
    Ending ending = Ending::entry;
    Found found = Found::no;
    bool is_tallied = false;  // the source looks for storms with it
    TimeSplit split;
    std::vector<Stretch> stretches;  // in order; a very long exit lacks some from its middle
    WaitTimes unlisted_waits;        // those of the stretches that it lacks

    // How long the guest was kept waiting: all but the time that it was halted.
    [[nodiscard]] u64 latency() const { return end - begin - split.halted(); }
    // When the guest was kept waiting: all but the halts before that and after it.
    [[nodiscard]] Interval without_idle_ends() const {
        Interval when{begin, end};
        // The way into a halt, or out of it, takes a little time too.
        const u64 little = latency() / 10;
        u64 busy = 0;
        for (const Stretch& stretch : stretches) {
            if (!info_of(stretch.phase).is_idle)
                busy += stretch.length();
            else if (busy <= little)
                when.begin = stretch.end;
            else if (busy + little >= latency())
                return {when.begin, stretch.begin};
        }
        return when;
    }
    [[nodiscard]] std::string id() const {
        return std::to_string(tid) + "@" + format_timestamp(begin);
    }
    // Counted by perf kvm stat too.
    [[nodiscard]] bool is_paired() const { return ending == Ending::entry && guest_since; }
    [[nodiscard]] bool has_latency() const {
        return ending == Ending::entry || ending == Ending::open;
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
    // Leaves how long it waited, and not for whom.
    void forget_others() {
        for (Stretch& stretch : stretches) stretch.other = {};
        for (const auto& [wait, time] : std::exchange(unlisted_waits, {}))
            unlisted_waits[{wait.kind}] += time;
    }
};

// From a VM exit to the same thread's next VM entry. Exits are what is counted.
struct Exit : HostTime {
    bool waited_for_page = false, got_page = false;
};

}  // namespace kvmpt
