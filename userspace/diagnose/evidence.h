// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <memory>

#include "model/chain.h"
#include "model/known_functions.h"

namespace kvmpt {

// What a wait on the way to a root cause was for.
enum class Purpose : u8 { other, lock, big_lock, kernel_lock, full_pipe, full_socket, page, swap };

// A chain whose stacks have their names.
struct Evidence {
    std::shared_ptr<const Chain> chain;
    std::vector<CallPath> paths;  // for each of its stacks
    bool has_timeline = false;    // without one, the chain is a single hop for all of the stall

    // A softirq is no work of the task that it interrupts. Where a thread waited for that CPU, this
    // gives the softirq a hop of its own, with its name and no thread.
    void take_out_softirqs(Chain& own) const;
    // The timeline tells sleeps apart by their call sites. This joins those that the names do not.
    void merge_alike_hops(Chain& own) const;

    [[nodiscard]] bool shows(u32 stack, Trait trait) const;
    // On any of the hop's stacks.
    [[nodiscard]] bool shows(const Hop& hop, Trait trait) const;
    // The time of each softirq that had a notable part of a run. Any task that runs for long has a
    // sample or two in one, which says nothing.
    [[nodiscard]] std::map<std::string, u64> softirqs_in(const Hop& hop) const;
    // The stack that stands for the most time; empty if there is none.
    [[nodiscard]] const CallPath& path_of(const Hop& hop) const;
    // The function that best says what the thread was doing; empty if none has a name.
    [[nodiscard]] std::string function_of(const Hop& hop) const;
    [[nodiscard]] Purpose purpose_of(const Hop& hop) const;
};

}  // namespace kvmpt
