// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <functional>
#include <unordered_map>

#include "model/stall.h"

namespace kvmpt {

// Turns exits into stalls. While KVM fetches a page, it lets the guest take its interrupts, so a
// timer tick cuts a long wait into many short exits. This joins them again.
class PageWaits {
public:
    using Take = std::function<void(const Stall&)>;

    explicit PageWaits(Take take) : take_(std::move(take)) {}

    // An exit that is held up for longer than this by something else is a stall of its own. It may
    // have been caught as one before its page came.
    void set_threshold(u64 threshold) { threshold_ = threshold; }

    // Each thread's exits, in order, as they end.
    void add(const Exit& exit) {
        if (exit.waited_for_page || !waits_.empty())
            add_slowly(exit);
        else
            take_(stall_of_one(exit));
    }
    // Ends the thread's wait, if it has one.
    void end(u32 tid);
    // Ends each wait.
    void finish();

    // The stall that an exit which is still open belongs to.
    [[nodiscard]] Stall stall_of(const Exit& open) const;
    // The stall so far, if the thread is between two exits of one.
    [[nodiscard]] const Stall* unfinished(u32 tid) const;

private:
    struct Joined {
        Stall stall;  // up to the last exit that was for the page
        u32 exits_since = 0;
        u64 guest_time = 0;
    };

    const Stall& stall_of_one(const Exit& exit);
    void add_slowly(const Exit& exit);
    [[nodiscard]] bool is_stall_of_its_own(const Stall& exit) const;
    [[nodiscard]] bool goes_on(const Joined& wait, const Stall& exit) const;
    static Stall joined(const Joined& wait, const Stall& exit);

    Take take_;
    Stall single_;  // keeps its memory from exit to exit
    u64 threshold_ = forever;
    std::unordered_map<u32, Joined> waits_;  // by tid
};

}  // namespace kvmpt
