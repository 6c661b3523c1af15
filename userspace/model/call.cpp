// SPDX-License-Identifier: GPL-2.0
#include "model/call.h"

#include <algorithm>

namespace kvmpt {

void Call::merge(Call other) {
    if (other.total > total && !other.source.empty()) source = std::move(other.source);
    total += other.total;
    self += other.self;
    count += other.count;
    self_split.add(other.self_split);
    for (Call& child : other.children) add_child(std::move(child));
}

void Call::add_child(Call other) {
    const auto same = std::ranges::find_if(children, [&](const Call& child) {
        return child.kind == other.kind && child.name == other.name && child.object == other.object;
    });
    if (same == children.end())
        children.push_back(std::move(other));
    else
        same->merge(std::move(other));
}

Call::Kind Absence::call_kind() const {
    if (kind == Kind::halt) return Call::Kind::blocked;
    if (kind != Kind::wait) return Call::Kind::gap;
    return wait.kind == Wait::Kind::cpu ? Call::Kind::waiting : Call::Kind::blocked;
}

}  // namespace kvmpt
