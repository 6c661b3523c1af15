// SPDX-License-Identifier: GPL-2.0
// Sorts a phase's calls by what they were for, and names a function for the largest group.
#include "diagnose/refine.h"

#include <algorithm>
#include <map>

#include "diagnose/known_functions.h"

namespace kvmpt {
namespace {

using Path = std::vector<const Call*>;

// The search for a function goes down only to calls that have these shares.
constexpr double least_share_of_all = 1.0 / 3, least_share_of_caller = 0.4;

double share(u64 part, u64 whole) { return whole ? double(part) / double(whole) : 0; }

// What the callers of a call, and the call itself, say about it.
struct Setting {
    bool in_interrupt = false, in_exception = false, in_guest_fault = false, in_lock = false;
    bool in_vmm = false, in_kvm = false;

    [[nodiscard]] Setting within(const Call& call) const {
        Setting inner = *this;
        inner.in_interrupt |= call.kind == Call::Kind::interrupt;
        inner.in_exception |= call.kind == Call::Kind::exception;
        inner.in_lock |= has_trait(call, Trait::sleeps_on_lock);
        inner.in_vmm |= call.is_code() && call.home != Function::Home::kernel;
        inner.in_kvm |= has_trait(call, Trait::runs_vcpu);
        if (has_trait(call, Trait::resolves_guest_fault)) inner.in_guest_fault = true;
        if (has_trait(call, Trait::emulates)) inner.in_guest_fault = false;
        return inner;
    }

    // A thread that sleeps on its way out of an interrupt is not in the handler.
    [[nodiscard]] Cause::Kind kind(const Cause& unrefined) const {
        const bool is_asleep = unrefined.phase == Phase::blocked;
        if (in_interrupt && !is_asleep) return Cause::Kind::interrupt;
        if (in_guest_fault) return Cause::Kind::page_fault;
        if (in_kvm || !in_vmm) return unrefined.kind;
        if (in_exception) return Cause::Kind::vmm_exception;
        return in_lock && is_asleep ? Cause::Kind::lock : unrefined.kind;
    }
};

// A tree for each kind, with only that kind's time in it.
class Groups {
public:
    Groups(const Cause& cause, const Call& calls) : cause_(cause) {
        for (const Call& call : calls.children) visit(call, {});
    }

    // Null if no time of the phase is in any call.
    [[nodiscard]] const std::pair<const Cause::Kind, Call>* largest() const {
        const auto found =
            std::ranges::max_element(trees_, {}, [](auto& group) { return group.second.total; });
        return found == trees_.end() ? nullptr : &*found;
    }

    // Of gaps, by name.
    std::map<std::string, u64> hidden;

private:
    void visit(const Call& call, const Setting& outer) {
        const Setting setting = outer.within(call);
        const u64 time = call.self_split[cause_.phase];
        path_.push_back(&call);
        if (time && call.kind == Call::Kind::gap)
            hidden[call.name] += time;
        else if (time)
            add(setting.kind(cause_), time);
        for (const Call& child : call.children) visit(child, setting);
        path_.pop_back();
    }

    void add(Cause::Kind kind, u64 time) {
        // One handler may interrupt many places, and they are not to blame.
        const auto first = kind == Cause::Kind::interrupt
                               ? std::ranges::find(path_, Call::Kind::interrupt, &Call::kind)
                               : path_.begin();
        Call* node = &trees_[kind];
        node->total += time;
        for (const Call* call : std::span(first, path_.end())) {
            auto child = std::ranges::find(node->children, call->name, &Call::name);
            if (child == node->children.end())
                child = node->children.insert(child,
                                              {call->name, call->object, call->kind, call->home});
            node = &*child;
            node->total += time;
        }
        node->self += time;
    }

    const Cause& cause_;
    Path path_;
    std::map<Cause::Kind, Call> trees_;
};

// Goes down for as long as one call has much of its caller's time, and a good part of all.
Path heavy_path(const Call& tree, u64 all) {
    Path path;
    for (const Call* caller = &tree; !caller->children.empty(); caller = path.back()) {
        const Call& heaviest = *std::ranges::max_element(caller->children, {}, &Call::total);
        if (share(heaviest.total, all) < least_share_of_all || heaviest.total < caller->self ||
            (!path.empty() && share(heaviest.total, caller->total) < least_share_of_caller))
            break;
        path.push_back(&heaviest);
    }
    return path;
}

const Call* innermost(const Path& path, auto is_wanted) {
    const auto found = std::find_if(path.rbegin(), path.rend(),
                                    [&](const Call* call) { return is_wanted(*call); });
    return found == path.rend() ? nullptr : *found;
}

bool does_work(const Call& call) { return !has_trait(call, Trait::only_passes_time); }

// A library, or a system call, works for the VMM's function that called it.
const Call* vmm_function(const Path& path) {
    const Call* own = innermost(path, [](const Call& call) {
        return call.home == Function::Home::program && does_work(call);
    });
    return own ? own : innermost(path, [](const Call& call) {
        return call.home != Function::Home::kernel && does_work(call);
    });
}

std::pair<const Call*, Cause::Place> function_on(const Path& path, const Cause& cause) {
    using Place = Cause::Place;
    const bool is_in_kvm =
        innermost(path, [](const Call& call) { return has_trait(call, Trait::runs_vcpu); });
    const bool is_kernels = cause.kind == Cause::Kind::interrupt ||
                            cause.kind == Cause::Kind::page_fault ||
                            (is_in_kvm && path.back()->home == Function::Home::kernel);
    if (const Call* vmm = is_kernels ? nullptr : vmm_function(path))
        return {cause.phase == Phase::kvm ? nullptr : vmm, Place::vmm};
    return {innermost(path, does_work), is_in_kvm ? Place::kvm : Place::kernel};
}

}  // namespace

Cause refine(Cause cause, const Call& calls) {
    const Groups groups(cause, calls);
    const auto* largest = groups.largest();
    const auto gap =
        std::ranges::max_element(groups.hidden, {}, [](auto& one) { return one.second; });
    if (gap != groups.hidden.end() && (!largest || gap->second > largest->second.total)) {
        cause.gap = gap->first;
        return cause;
    }
    if (!largest) return cause;

    const auto& [kind, tree] = *largest;
    const bool is_another_kind = kind != cause.kind;
    const Path path = heavy_path(tree, cause.time);
    if (path.empty() && !is_another_kind && cause.phase != Phase::blocked) {
        cause.kind = Cause::Kind::spread;
        return cause;
    }
    cause.kind = kind;
    if (is_another_kind) cause.time = tree.total;
    if (const auto [function, place] = function_on(path, cause); function) {
        cause.function = function->name;
        cause.place = place;
        cause.time = std::min(cause.time, function->total);
    }
    return cause;
}

}  // namespace kvmpt
