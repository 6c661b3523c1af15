// SPDX-License-Identifier: GPL-2.0
// Keeps a stack beside the steps, and adds their time up by call path.
#include "pt/decode/tree_builder.h"

namespace kvmpt {
namespace {

Call::Kind kind_of(const Function& function, bool interrupts) {
    if (function.role == Function::Role::exception) return Call::Kind::exception;
    return interrupts || function.role == Function::Role::interrupt ? Call::Kind::interrupt
                                                                    : Call::Kind::function;
}

bool is_leap(const Function& from, const Step& jump) {
    return jump.is_indirect && !jump.starts_function && from.home == Function::Home::library &&
           !from.is_thunk() && !jump.function->is_thunk() && from.object != jump.function->object;
}

// A call through a thunk comes from the thunk, but returns to its caller.
u64 call_site_of(const Step& step) {
    if (step.kind == Step::Kind::interrupt || !step.return_address) return step.return_address;
    return step.return_address - 1;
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
    : nodes_(name_absence),
      stack_(1),
      now_(now),
      shortest_slice_(shortest_slice),
      slices_(slices) {}

void TreeBuilder::spend(u64 now, Phase phase) {
    if (now <= now_) return;
    if (!info_of(phase).is_idle) nodes_[stack_.back().node].self[phase] += now - now_;
    now_ = now;
}

void TreeBuilder::push(const Step& step, Entry entry) {
    if (stack_.size() > CallNodes::deepest) return;
    u32 node = stack_.back().node;
    if (step.function->is_thunk())
        entry = Entry::through_thunk;
    else
        node =
            nodes_.call(node, {.function = step.function,
                               .kind = kind_of(*step.function, step.kind == Step::Kind::interrupt),
                               .address = step.to,
                               .call_site = call_site_of(step)});
    stack_.push_back({node, entry, step.return_address, now_});
}

void TreeBuilder::push_unseen(const Step& step, Entry entry) {
    const Function* function = step.function;
    const u64 address = step.kind == Step::Kind::ret ? step.to - 1 : step.to;
    const u32 node = nodes_.add(
        stack_.back().node,
        {.function = function, .kind = kind_of(*function, false), .count = 1, .address = address});
    stack_.push_back({node, entry, 0, now_});
}

// No return showed whose call this is. It goes where that function was called before, if anywhere.
void TreeBuilder::moor(u32 node) {
    size_t size = stack_.size();
    while (size > 1 && !nodes_.has_twin(node, stack_[size - 1].node)) --size;
    nodes_.move(node, stack_[size - 1].node);
}

void TreeBuilder::pop_to(size_t size) {
    while (stack_.size() > size) {
        const Frame frame = stack_.back();
        stack_.pop_back();
        if (frame.entry == Entry::adrift) moor(frame.node);
        if (now_ - frame.since >= shortest_slice_ && frame.entry != Entry::through_thunk)
            slices_.push_back({nodes_.name_of(frame.node), frame.since, now_});
    }
}

// A return to a frame from before a gap joins the two parts of the tree.
void TreeBuilder::return_to(size_t size) {
    Frame& returning = stack_[find_returning(stack_.size()) - 1];
    if (returning.entry == Entry::adrift) {
        nodes_.move(returning.node, stack_[size - 1].node);
        returning.entry = Entry::unseen;
    }
    pop_to(size);
}

size_t TreeBuilder::find(const Function* function, size_t below) const {
    while (below && (function_of(stack_[below - 1]) != function ||
                     stack_[below - 1].entry == Entry::through_thunk))
        --below;
    return below;
}

size_t TreeBuilder::find_returning(size_t size) const {
    while (size > 1 && stack_[size - 1].entry == Entry::jump) --size;
    return size;
}

// Only a far return ends an interrupt, and only a gap can hide one. Until then the frames below it
// wait, even those that have the name of a function in the handler.
size_t TreeBuilder::find_open_far_call() const {
    size_t size = stack_.size();
    while (size && stack_[size - 1].entry != Entry::far_call) --size;
    return size && !stack_[size - 1].may_have_ended ? size : 0;
}

// A function's name is enough only where its return address is in doubt: a coroutine may return
// into a function that the stack that entered it has too.
size_t TreeBuilder::find_caller(const Step& step) const {
    const size_t size = find_returning(stack_.size());
    const Frame& returning = stack_[size - 1];
    const bool takes_names =
        returning.is_unseen() || has_had_gap_ || step.kind == Step::Kind::far_return;
    const size_t outermost = step.kind == Step::Kind::far_return ? 0 : find_open_far_call();
    for (size_t caller = size - 1; caller; --caller) {
        const Frame& frame = stack_[caller - 1];
        if (stack_[caller].return_address == step.to) return caller;
        if (takes_names && caller >= outermost && function_of(frame) == step.function &&
            frame.entry != Entry::through_thunk)
            return caller;
        if (returning.entry == Entry::switched) break;
        // A thread that gets its CPU back leaves the scheduler before any of its callers.
        if (returning.entry == Entry::unseen && is_scheduler(function_of(frame))) break;
    }
    return 0;
}

void TreeBuilder::jump(const Step& step) {
    if (step.function->is_thunk()) return;
    if (stack_.back().entry == Entry::through_thunk) {
        Step call = step;
        call.return_address = stack_.back().return_address;
        stack_.pop_back();
        return push(call, Entry::call);
    }
    // A tail call, unless it leads back into the chain of them.
    if (const size_t own = find(step.function, stack_.size()); own >= find_returning(stack_.size()))
        return pop_to(own);
    push({.to = step.to, .function = step.function}, Entry::jump);
}

// A library jumps into the middle of another's function, as longjmp and exceptions do.
void TreeBuilder::leap(const Step& step) {
    const auto is_librarys = [&](const Frame& frame) {
        return function_of(frame) && function_of(frame)->object == running_->object;
    };
    while (stack_.size() > 2 && is_librarys(stack_.back())) pop_to(stack_.size() - 1);
    // Each of QEMU's coroutines begins in the same function.
    const size_t known = find(step.function, stack_.size());
    if (known == stack_.size() || (known && stack_[known - 1].entry != Entry::switched))
        return pop_to(known);
    reach_unseen_caller(step);
}

// A frame whose call was seen, and that returns elsewhere, has switched stacks. The functions of
// the new stack take its place, and its return address marks the way back. After a gap it is more
// likely another call of the same function, and then the frames below it are in doubt.
void TreeBuilder::reach_unseen_caller(const Step& step) {
    pop_to(find_returning(stack_.size()));
    const Frame callee = stack_.back();
    if (stack_.size() == 1) return push_unseen(step, Entry::unseen);
    stack_.back().entry = Entry::unseen;  // it needs no mooring
    pop_to(stack_.size() - 1);
    if (callee.may_have_ended && !callee.is_unseen()) return push_unseen(step, Entry::adrift);
    push_unseen(step, callee.is_unseen() ? callee.entry : Entry::switched);
    stack_.back().return_address = callee.return_address;
    if (!callee.is_unseen()) return;
    stack_.back().since = callee.since;
    nodes_.move(callee.node, stack_.back().node);
}

// A handler stands under the function that the signal interrupted, if that is known yet.
void TreeBuilder::enter_handler(const Step& step) {
    pop_to(find_returning(stack_.size()));
    const Frame& kernel = stack_.back();
    u32 parent = kernel.node;
    if (kernel.entry == Entry::far_call)
        parent = kernel.may_have_ended ? stack_.front().node : nodes_[kernel.node].parent;
    stack_.push_back({nodes_.call(parent, {step.function}), Entry::signal, 0, now_});
}

// A return from the kernel to another place than it was entered from. False if nothing explains it.
bool TreeBuilder::leave_far(const Step& step) {
    const size_t size = find_returning(stack_.size());
    if (step.starts_function && !is_kernel_address(step.to) &&
        stack_.size() <= CallNodes::deepest) {
        enter_handler(step);
    } else if (const size_t caller = step.starts_function ? 0 : find_caller(step)) {
        return_to(caller);
    } else if (find_open_far_call() == size) {
        // An exception's fix-up, or a call that the kernel emulates while it patches its code.
        pop_to(size - 1);
        jump(step);
    } else {
        return false;
    }
    return true;
}

void TreeBuilder::leave(const Step& step) {
    const size_t size = find_returning(stack_.size());
    const Frame& returning = stack_[size - 1];
    if (returning.return_address == step.to) return pop_to(size - 1);
    // A retpoline jumps by returning.
    if (running_ && running_->role == Function::Role::thunk) return jump(step);
    // Code that serializes the CPU or clears its predictors returns into itself.
    if (const size_t own = find(step.function, stack_.size()); own >= size) return pop_to(own);
    if (returning.entry == Entry::signal) {
        pop_to(size);
        return push({.function = step.function}, Entry::signal_end);
    }
    if (step.kind == Step::Kind::far_return && size > 3 &&
        stack_[size - 2].entry == Entry::signal_end) {
        pop_to(size - 3);
        return leave(step);
    }
    // An interrupted thunk does not say whose it is, but its own return will.
    if (step.function->is_thunk() && returning.is_unseen()) return pop_to(size);
    if (step.function->is_thunk()) return pop_to(std::max<size_t>(size - 1, 1));
    if (step.kind == Step::Kind::far_return && leave_far(step)) return;
    if (const size_t caller = find_caller(step)) return return_to(caller);
    reach_unseen_caller(step);
}

void TreeBuilder::resume(const Step& step) {
    if (stack_.back().entry == Entry::absence) pop_to(stack_.size() - 1);
    if (step.function->is_thunk()) return;
    // Code ran unseen while the trace was off. The function that turned it on is often the one that
    // turned it off, but under another caller.
    if (std::exchange(is_paused_, false) && stack_.size() > 1) {
        if (function_of(stack_.back()) == step.function) pop_to(stack_.size() - 1);
        is_after_gap_ = has_had_gap_ = true;
    }
    const bool is_after_gap = std::exchange(is_after_gap_, false);
    const size_t known = find(step.function, stack_.size());
    if (known && known >= find_open_far_call() && (is_after_gap || known + 1 >= stack_.size()))
        pop_to(known);
    else if (stack_.size() <= CallNodes::deepest)
        push_unseen(step, is_after_gap ? Entry::adrift : Entry::unseen);
}

void TreeBuilder::apply(const Step& step) {
    using enum Step::Kind;
    if (step.is_gap()) return begin_absence(absence_for(step));
    is_paused_ |= step.kind == pause;
    if (step.kind == pause) return;
    if (step.kind == resume || stack_.size() == 1 || stack_.back().entry == Entry::absence ||
        is_after_gap_ || is_paused_)
        this->resume(step);
    else if (step.kind == interrupt || step.kind == far_call)
        push(step, Entry::far_call);
    else if (step.kind == ret || step.kind == far_return)
        leave(step);
    else if (step.kind == jump && is_leap(*running_, step))
        leap(step);
    else if (step.kind == jump)
        this->jump(step);
    // Retpolines and code that fills the return predictor call within themselves.
    else if (!running_->is_thunk() && (step.function != running_ || step.starts_function))
        push(step, Entry::call);
    running_ = step.function;
}

void TreeBuilder::begin_absence(const Absence& absence) {
    const bool is_gap = absence.call_kind() == Call::Kind::gap;
    if (stack_.back().entry == Entry::absence) pop_to(stack_.size() - 1);
    size_t scheduler = stack_.size();
    while (scheduler && !is_scheduler(function_of(stack_[scheduler - 1]))) --scheduler;
    // The switch is recorded from within perf, which the scheduler calls.
    if (scheduler && !is_gap) pop_to(scheduler);
    // A wait for a page can begin as its first exit ends. What enters the guest is not to blame.
    if (!scheduler && absence.wait.kind == Wait::Kind::page) pop_to(1);
    is_paused_ = false;
    is_after_gap_ |= is_gap;
    has_had_gap_ |= is_gap;
    for (Frame& frame : stack_) frame.may_have_ended |= is_gap;
    stack_.push_back({nodes_.absence(stack_.back().node, absence), Entry::absence, 0, now_});
}

Call TreeBuilder::finish() {
    pop_to(1);
    return nodes_.convert();
}

}  // namespace kvmpt
