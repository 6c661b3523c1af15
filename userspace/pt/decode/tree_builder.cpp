// SPDX-License-Identifier: GPL-2.0
// Keeps a stack beside the steps, and adds their time up by call path.
#include "pt/decode/tree_builder.h"

namespace kvmpt {
namespace {

// Deeper calls count as their caller's own time, so that runaway recursion cannot overflow ours.
constexpr size_t deepest = 400;

Call::Kind kind_of(const Function& function, bool interrupts) {
    if (function.role == Function::Role::exception) return Call::Kind::exception;
    return interrupts || function.role == Function::Role::interrupt ? Call::Kind::interrupt
                                                                    : Call::Kind::function;
}

Absence absence_for(const Step& gap) {
    switch (gap.kind) {
        case Step::Kind::overflow: return {Absence::Kind::overflow};
        case Step::Kind::missing_code:
            return {Absence::Kind::missing_code, {}, gap.function->object};
        case Step::Kind::mismatch: return {Absence::Kind::mismatch};
        default: return {Absence::Kind::lost};
    }
}

}  // namespace

TreeBuilder::TreeBuilder(u64 now, u64 shortest_slice, std::vector<Slice>& slices,
                         const AbsenceNamer& name_absence)
    : nodes_(1),
      stack_(1),
      now_(now),
      shortest_slice_(shortest_slice),
      slices_(slices),
      name_absence_(name_absence) {}

void TreeBuilder::spend(u64 now, Phase phase) {
    if (now <= now_) return;
    if (!info_of(phase).is_idle) nodes_[stack_.back().node].self[phase] += now - now_;
    now_ = now;
}

u32 TreeBuilder::add_node(u32 parent, Node node) {
    node.next_sibling = std::exchange(nodes_[parent].first_child, nodes_.size());
    nodes_.push_back(node);
    return nodes_.size() - 1;
}

u32 TreeBuilder::child(u32 parent, const Node& like) {
    u32 index = nodes_[parent].first_child;
    while (index && !(nodes_[index].function == like.function && nodes_[index].kind == like.kind &&
                      nodes_[index].absence == like.absence))
        index = nodes_[index].next_sibling;
    if (!index) index = add_node(parent, like);
    ++nodes_[index].count;
    return index;
}

void TreeBuilder::push(const Step& step, Frame::Entry entry) {
    if (stack_.size() > deepest) return;
    u32 node = stack_.back().node;
    if (step.function->is_thunk())
        entry = Frame::Entry::through_thunk;
    else
        node = child(
            node, {step.function, 0, kind_of(*step.function, step.kind == Step::Kind::interrupt)});
    stack_.push_back({node, entry, step.return_address, now_});
}

// Such a node is never shared, so that it can move when its caller turns up.
void TreeBuilder::push_unseen(const Function* function) {
    const u32 node = add_node(
        stack_.back().node, {.function = function, .kind = kind_of(*function, false), .count = 1});
    stack_.push_back({node, Frame::Entry::unseen, 0, now_});
}

void TreeBuilder::pop_to(size_t size) {
    for (; stack_.size() > size; stack_.pop_back())
        if (const Frame& frame = stack_.back();
            now_ - frame.since >= shortest_slice_ && frame.entry != Frame::Entry::through_thunk)
            slices_.push_back({name_of(nodes_[frame.node]), frame.since, now_});
}

// The size that the stack has with the function's innermost frame on top, or 0.
size_t TreeBuilder::find(const Function* function, size_t below) const {
    while (below && (function_of(stack_[below - 1]) != function ||
                     stack_[below - 1].entry == Frame::Entry::through_thunk))
        --below;
    return below;
}

void TreeBuilder::jump(const Step& step) {
    if (step.function->is_thunk()) return;
    if (stack_.back().entry == Frame::Entry::through_thunk) {
        Step call = step;
        call.return_address = stack_.back().return_address;
        stack_.pop_back();
        return push(call, Frame::Entry::call);
    }
    // A tail call, unless it leads back into the chain of them.
    for (size_t size = stack_.size(); size; --size) {
        if (function_of(stack_[size - 1]) == step.function) return pop_to(size);
        if (stack_[size - 1].entry != Frame::Entry::jump) break;
    }
    push({.function = step.function}, Frame::Entry::jump);
}

void TreeBuilder::reach_unseen_caller(const Function* function) {
    const Frame callee = stack_.back();
    if (stack_.size() > 1) pop_to(stack_.size() - 1);
    const u32 parent = stack_.back().node;
    const bool adopts =
        callee.entry == Frame::Entry::unseen && nodes_[parent].first_child == callee.node;
    if (adopts) nodes_[parent].first_child = nodes_[callee.node].next_sibling;
    push_unseen(function);
    if (!adopts) return;
    stack_.back().since = callee.since;
    nodes_[callee.node].next_sibling =
        std::exchange(nodes_[stack_.back().node].first_child, callee.node);
}

void TreeBuilder::leave(const Step& step) {
    const bool is_far = step.kind == Step::Kind::far_return;
    size_t size = stack_.size();
    while (size > 1 && stack_[size - 1].entry == Frame::Entry::jump) --size;
    if (stack_[size - 1].return_address == step.to) return pop_to(size - 1);
    // A retpoline jumps by returning, and so does code that serializes the CPU.
    if (running_ && (running_->role == Function::Role::thunk || running_ == step.function))
        return jump(step);
    if (step.function->is_thunk()) return pop_to(std::max<size_t>(size - 1, 1));
    if (const size_t caller = find(step.function, size - 1)) return pop_to(caller);
    // An exception's fix-up, a signal, or a switch of stacks.
    for (size_t entry = size; is_far && entry > 1; --entry)
        if (stack_[entry - 1].entry == Frame::Entry::far_call) {
            pop_to(entry - 1);
            return jump(step);
        }
    pop_to(size);
    reach_unseen_caller(step.function);
}

void TreeBuilder::resume(const Step& step) {
    if (stack_.back().entry == Frame::Entry::absence) pop_to(stack_.size() - 1);
    if (step.function->is_thunk()) return;
    const size_t known = find(step.function, stack_.size());
    // After a gap, the frames that were open say nothing about the present.
    if (std::exchange(lost_track_, false) || (known && known + 1 >= stack_.size()))
        pop_to(std::max<size_t>(known, 1));
    if (function_of(stack_.back()) != step.function && stack_.size() <= deepest)
        push_unseen(step.function);
}

void TreeBuilder::apply(const Step& step) {
    using enum Step::Kind;
    if (step.is_gap()) return begin_absence(absence_for(step));
    if (step.kind == pause) return;
    if (step.kind == resume || stack_.size() == 1 || stack_.back().entry == Frame::Entry::absence)
        this->resume(step);
    else if (step.kind == interrupt || step.kind == far_call)
        push(step, Frame::Entry::far_call);
    else if (step.kind == ret || step.kind == far_return)
        leave(step);
    else if (step.kind == jump)
        this->jump(step);
    // Retpolines and code that fills the return predictor call within themselves.
    else if (!(running_ && running_->is_thunk()) &&
             (step.function != running_ || step.starts_function))
        push(step, Frame::Entry::call);
    running_ = step.function;
}

void TreeBuilder::begin_absence(const Absence& absence) {
    const Call::Kind kind = absence.call_kind();
    if (stack_.back().entry == Frame::Entry::absence) pop_to(stack_.size() - 1);
    // The switch is recorded from within perf, which the scheduler calls.
    for (size_t size = stack_.size(); kind != Call::Kind::gap && size; --size)
        if (const Function* function = function_of(stack_[size - 1]);
            function && function->name == "__schedule") {
            pop_to(size);
            break;
        }
    // The first stands for the exit itself.
    u32 index = 1;
    while (index < absences_.size() && absences_[index].first != absence) ++index;
    if (index == absences_.size()) absences_.emplace_back(absence, name_absence_(absence));
    lost_track_ |= kind == Call::Kind::gap;
    stack_.push_back(
        {child(stack_.back().node, {nullptr, index, kind}), Frame::Entry::absence, 0, now_});
}

Call TreeBuilder::convert(u32 index, u32 depth) const {
    const Node& node = nodes_[index];
    Call call{.name = name_of(node),
              .object = node.function ? node.function->object : "",
              .kind = node.kind,
              .home = node.function ? node.function->home : Function::Home::kernel,
              .count = node.count,
              .self_split = node.self};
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

Call TreeBuilder::finish() {
    pop_to(1);
    return convert(0, 0);
}

}  // namespace kvmpt
