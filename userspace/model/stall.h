// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <variant>

#include "model/exit.h"
#include "model/slow_io.h"

namespace kvmpt {

struct SlowExit {
    static constexpr u32 exits = 1;
};

// The exits of a guest that could only take its ticks, while KVM fetched a page for it.
struct PageWait {
    u32 exits = 1;
};

// Quick exits that left their guest next to no time.
struct Storm {
    // Files store these by number.
    enum class Target : u8 { unknown, port, address };

    u32 exits = 0;
    u64 guest_time = 0;               // between the exits; it is in no phase
    Target target = Target::unknown;  // known only with --guest-state
    u64 address = 0;                  // or the port's number
};

// Stalls of one VM that came too fast to be saved one by one.
struct StallSum {
    u64 stalls = 0, latency = 0;
    u64 begin = forever, end = 0;
    TimeSplit split;

    void add(const StallSum& more) {
        stalls += more.stalls;
        latency += more.latency;
        begin = std::min(begin, more.begin);
        end = std::max(end, more.end);
        split.add(more.split);
    }
};

// What kept a guest waiting once. Stalls are what is caught and explained.
struct Stall : HostTime {
    using Key = std::pair<u64, u32>;

    std::variant<SlowExit, PageWait, Storm, SlowIo> subject;
    bool is_cut_short = false;  // it is open, and will never finish; no file has this
    // It is the longest of these, and stands for them all. None of them has any evidence.
    std::optional<StallSum> sum;

    [[nodiscard]] StallSum total() const {
        if (sum) return *sum;
        const auto [from, until] = without_idle_ends();
        return {1, latency(), from, until, split};
    }
    [[nodiscard]] Key key() const { return {begin, tid}; }
    [[nodiscard]] const Storm* storm() const { return std::get_if<Storm>(&subject); }
    [[nodiscard]] Storm* storm() { return std::get_if<Storm>(&subject); }
    [[nodiscard]] const SlowIo* io() const { return std::get_if<SlowIo>(&subject); }
    [[nodiscard]] SlowIo* io() { return std::get_if<SlowIo>(&subject); }
    [[nodiscard]] u32 exits() const {
        return std::visit([](const auto& one) { return one.exits; }, subject);
    }
    // An abandoned exit was an open stall until then.
    void cut_short() {
        ending = Ending::open;
        is_cut_short = true;
    }
};

}  // namespace kvmpt
