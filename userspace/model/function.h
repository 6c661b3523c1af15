// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <string>
#include <vector>

#include "base/types.h"

namespace kvmpt {

// A place in a function's source.
struct SourceLine {
    std::string function, file;
    u32 line = 0;

    auto operator<=>(const SourceLine&) const = default;
};
// One in the function itself, and then one in each function that is inlined there.
using SourceLines = std::vector<SourceLine>;

// There is one of these for each name in each object, so pointers to them can be compared.
struct Function {
    enum class Home : u8 { kernel, program, library };
    enum class Role : u8 {
        plain,
        thunk,         // passes a call on: a retpoline, a static call or a PLT
        return_thunk,  // returns for the function that jumped to it
        interrupt,
        exception,
        scheduler,
        task_switch,  // the scheduler's change of stacks
    };

    std::string name, object;
    Home home = Home::kernel;
    Role role = Role::plain;
    SourceLines source;  // only in a stack

    [[nodiscard]] bool is_thunk() const {
        return role == Role::thunk || role == Role::return_thunk;
    }
    auto operator<=>(const Function&) const = default;
};

// A stack, with the outermost function first.
using CallPath = std::vector<Function>;

// Describes a symbol. The compiler's pieces and copies of a function count as the function.
Function function_for(std::string_view symbol, std::string object, Function::Home home);

}  // namespace kvmpt
