// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <compare>
#include <string>
#include <vector>

#include "model/event.h"

namespace kvmpt {

// KVM's own numbers for the two vendors.
constexpr u8 isa_vmx = 1, isa_svm = 2;
// In their place, for a stall that is no exit but a guest's request.
constexpr u8 isa_io = 0x80;
// Of an exit whose reason cannot be read, or has not been traced yet.
constexpr u32 unknown_reason = 0xffff;

struct Reason {
    u32 code = 0;  // without VMX's flag bits
    u8 isa = 0;    // 0 if unknown

    static Reason of(const Event& exit) {
        if (exit.flags & flag_vmx) return {u16(exit.value), isa_vmx};
        return {u32(exit.value), u8(exit.flags & flag_svm ? isa_svm : 0)};
    }
    static Reason of_io(bool is_of_nic) { return {is_of_nic, isa_io}; }
    // Those that have a name.
    static std::vector<Reason> all(u8 isa);
    // Upper case for VMX and lower case for SVM, as in perf. An unknown one keeps its number.
    [[nodiscard]] std::string name() const;
    // Takes a name in either case, or a number.
    [[nodiscard]] bool is_called(std::string_view typed) const;
    [[nodiscard]] bool is_halt() const;
    [[nodiscard]] bool is_memory_fault() const;
    // On AMD, such an exit is a memory fault.
    [[nodiscard]] bool is_mmio() const;
    [[nodiscard]] bool is_port_io() const;
    [[nodiscard]] bool is_request() const { return isa == isa_io; }

    auto operator<=>(const Reason&) const = default;
};

}  // namespace kvmpt
