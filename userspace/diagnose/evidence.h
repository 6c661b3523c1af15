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

    // The timeline tells sleeps apart by their call sites. This joins those that the names do not.
    void merge_alike_hops(Chain& own) const;

    [[nodiscard]] bool shows(u32 stack, Trait trait) const;
    // On any of the hop's stacks.
    [[nodiscard]] bool shows(const Hop& hop, Trait trait) const;
    // The stack that stands for the most time; empty if there is none.
    [[nodiscard]] const CallPath& path_of(const Hop& hop) const;
    // The function that best says what the thread was doing; empty if none has a name.
    [[nodiscard]] std::string function_of(const Hop& hop) const;
    [[nodiscard]] Purpose purpose_of(const Hop& hop) const;
};

}  // namespace kvmpt
