// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <vector>

#include "model/call.h"

namespace kvmpt {

// A call tree while it grows. A node is known by its index, and 0 is the exit itself.
class CallNodes {
public:
    struct Node {
        const Function* function = nullptr;  // null for an absence
        u32 absence = 0;                     // its index
        Call::Kind kind{};
        u32 parent = 0, first_child = 0, next_sibling = 0;
        u64 count = 0;
        TimeSplit self;
        u64 address = 0, call_site = 0;  // of its first call
    };

    explicit CallNodes(const AbsenceNamer& name_absence) : name_absence_(name_absence) {}

    Node& operator[](u32 index) { return nodes_[index]; }
    const Node& operator[](u32 index) const { return nodes_[index]; }
    // A node that no other call shares, so that it can move when its caller turns up.
    u32 add(u32 parent, Node node);
    // These count a call in the parent's node for it, which they add if need be.
    u32 call(u32 parent, const Node& like);
    u32 absence(u32 parent, const Absence& absence);
    void move(u32 index, u32 new_parent);
    // Whether another node of the same function is a child of `parent`.
    [[nodiscard]] bool has_twin(u32 index, u32 parent) const;
    [[nodiscard]] const std::string& name_of(u32 index) const;
    [[nodiscard]] Call convert(u32 index = 0, u32 depth = 0) const;

    // Deeper calls count as their caller's own time, so that runaway recursion cannot overflow
    // ours.
    static constexpr size_t deepest = 400;

private:
    void link(u32 index, u32 parent);

    std::vector<Node> nodes_{1};
    // The first stands for the exit itself.
    std::vector<std::pair<Absence, std::string>> absences_{
        {{Absence::Kind::unlisted}, "[unknown]"}};
    const AbsenceNamer& name_absence_;
};

}  // namespace kvmpt
