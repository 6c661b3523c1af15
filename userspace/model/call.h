// SPDX-License-Identifier: GPL-2.0
// Call trees.
#pragma once

#include <functional>
#include <vector>

#include "model/function.h"
#include "model/phase.h"
#include "model/wait.h"

namespace kvmpt {

// All calls of one function from one place in the tree, or time that is in no function.
struct Call {
    enum class Kind : u8 { function, interrupt, exception, waiting, blocked, gap };

    std::string name, object;
    Kind kind = Kind::function;
    Function::Home home = Function::Home::kernel;
    u64 total = 0, self = 0, count = 0;
    TimeSplit self_split;        // `self` by the exit's phase
    std::vector<Call> children;  // in the order of their first call
    SourceLines source;          // of where most of its time was; empty without debug information
    // From a trace: an address in it, and that of the call. They lead to `source`, and are never
    // shown.
    u64 address = 0, call_site = 0;

    [[nodiscard]] bool is_code() const {
        return kind == Kind::function || kind == Kind::interrupt || kind == Kind::exception;
    }
    // Adds the time, count and children of another call of the same function.
    void merge(Call other);
    // Merges `other` in as a child.
    void add_child(Call other);
};

// Time of an exit that is in no function: the thread was away, or the trace does not show it.
struct Absence {
    enum class Kind : u8 {
        wait,
        halt,
        overflow,
        lost,
        missing_code,
        mismatch,
        unlisted,
        unsampled
    };

    Kind kind{};
    Wait wait;           // of a wait
    std::string object;  // of missing code

    [[nodiscard]] Call::Kind call_kind() const;
    bool operator==(const Absence&) const = default;
};

// Gives an absence its name in a tree.
using AbsenceNamer = std::function<std::string(const Absence&)>;

// One call on a timeline.
struct Slice {
    std::string name;
    u64 begin = 0, end = 0;
};

}  // namespace kvmpt
