// SPDX-License-Identifier: GPL-2.0
#include "pt/decode/call_nodes.h"

#include <utility>

namespace kvmpt {

void CallNodes::link(u32 index, u32 parent) {
    nodes_[index].parent = parent;
    nodes_[index].next_sibling = std::exchange(nodes_[parent].first_child, index);
}

u32 CallNodes::add(u32 parent, Node node) {
    nodes_.push_back(node);
    link(nodes_.size() - 1, parent);
    return nodes_.size() - 1;
}

u32 CallNodes::call(u32 parent, const Node& like) {
    u32 index = nodes_[parent].first_child;
    while (index && !(nodes_[index].function == like.function && nodes_[index].kind == like.kind &&
                      nodes_[index].absence == like.absence))
        index = nodes_[index].next_sibling;
    if (!index) index = add(parent, like);
    ++nodes_[index].count;
    return index;
}

u32 CallNodes::absence(u32 parent, const Absence& absence) {
    u32 index = 1;
    while (index < absences_.size() && absences_[index].first != absence) ++index;
    if (index == absences_.size()) absences_.emplace_back(absence, name_absence_(absence));
    return call(parent, {nullptr, index, absence.call_kind()});
}

void CallNodes::move(u32 index, u32 new_parent) {
    u32* place = &nodes_[nodes_[index].parent].first_child;
    while (*place != index) place = &nodes_[*place].next_sibling;
    *place = nodes_[index].next_sibling;
    link(index, new_parent);
}

bool CallNodes::has_twin(u32 index, u32 parent) const {
    for (u32 child = nodes_[parent].first_child; child; child = nodes_[child].next_sibling)
        if (child != index && nodes_[child].function == nodes_[index].function) return true;
    return false;
}

const std::string& CallNodes::name_of(u32 index) const {
    const Node& node = nodes_[index];
    return node.function ? node.function->name : absences_[node.absence].second;
}

Call CallNodes::convert(u32 index, u32 depth) const {
    const Node& node = nodes_[index];
    Call call{.name = name_of(index),
              .object = node.function ? node.function->object : "",
              .kind = node.kind,
              .home = node.function ? node.function->home : Function::Home::kernel,
              .count = node.count,
              .self_split = node.self,
              .address = node.address,
              .call_site = node.call_site};
    std::vector<u32> children;
    // A chain of callers that turned up one by one can be of any length.
    for (std::vector<u32> todo{index}; !todo.empty();) {
        const u32 parent = todo.back();
        todo.pop_back();
        for (u32 next = nodes_[parent].first_child; next; next = nodes_[next].next_sibling) {
            if (depth <= deepest) {
                children.push_back(next);
            } else {
                todo.push_back(next);
                call.self_split.add(nodes_[next].self);
            }
        }
    }
    call.total = call.self = call.self_split.total();
    for (auto next = children.rbegin(); next != children.rend(); ++next) {
        Call converted = convert(*next, depth + 1);
        call.total += converted.total;
        call.add_child(std::move(converted));
    }
    return call;
}

}  // namespace kvmpt
