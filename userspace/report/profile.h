// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "report/query.h"

namespace kvmpt {

// The call trees of many exits, added up.
struct Profile {
    Call tree;
    u64 exits = 0;

    void add(Call exit_tree, u64 count = 1);
    // Each function's time, its callees aside.
    [[nodiscard]] std::map<std::string, u64> self_times() const;
};

// Decodes each exit for which `group_of` gives a name, into the profile of that name.
using GroupOf = std::function<std::optional<std::string>(const Recording&, const Exit&)>;
std::map<std::string, Profile> profile(Query& query, const GroupOf& group_of);

// The slow exits of a kind beside its typical ones.
struct Comparison {
    u64 typical_latency = 0, slow_latency = 0;  // the median, and the least that counts as slow
    Profile typical, slow;
    u64 resolution = 1;
};
Comparison compare(Query& query);

// Each function's mean time in a typical and in a slow exit, the largest increase first.
struct Difference {
    std::string function;
    u64 typical = 0, slow = 0;
};
std::vector<Difference> differences(const Comparison& comparison);

}  // namespace kvmpt
