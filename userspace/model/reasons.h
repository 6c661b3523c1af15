// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <compare>
#include <string>
#include <vector>

#include "model/event.h"

namespace kvmpt {

struct Reason {
    u32 code = 0;  // without VMX's flag bits
    u8 isa = 0;    // KVMPT_ISA_*, or 0 if unknown

    static Reason of(const Event& exit) {
        if (exit.flags & KVMPT_F_VMX) return {u16(exit.value), KVMPT_ISA_VMX};
        return {u32(exit.value), u8(exit.flags & KVMPT_F_SVM ? KVMPT_ISA_SVM : 0)};
    }
    // Those that have a name.
    static std::vector<Reason> all(u8 isa);
    // Upper case for VMX and lower case for SVM, as in perf. An unknown one keeps its number.
    [[nodiscard]] std::string name() const;
    // Takes a name in either case, or a number.
    [[nodiscard]] bool is_called(std::string_view typed) const;
    [[nodiscard]] bool is_halt() const;

    auto operator<=>(const Reason&) const = default;
};

}  // namespace kvmpt
