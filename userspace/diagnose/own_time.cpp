// SPDX-License-Identifier: GPL-2.0
// Picks the longest phase, sorts its calls by what they were for, and names a function for the
// largest group.
#include "diagnose/own_time.h"

#include <algorithm>
#include <map>

#include "model/known_functions.h"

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
    [[nodiscard]] OwnTime::Kind kind(const OwnTime& unrefined) const {
        const bool is_asleep = unrefined.phase == Phase::blocked;
        if (in_interrupt && !is_asleep) return OwnTime::Kind::interrupt;
        if (in_guest_fault) return OwnTime::Kind::page_fault;
        if (in_kvm || !in_vmm) return unrefined.kind;
        if (in_exception) return OwnTime::Kind::vmm_exception;
        return in_lock && is_asleep ? OwnTime::Kind::lock : unrefined.kind;
    }
};

// A tree for each kind, with only that kind's time in it.
class Groups {
public:
    Groups(const OwnTime& own, const Call& calls) : own_(own) {
        for (const Call& call : calls.children) visit(call, {});
    }

    // Null if no time of the phase is in any call.
    [[nodiscard]] const std::pair<const OwnTime::Kind, Call>* largest() const {
        const auto found =
            std::ranges::max_element(trees_, {}, [](auto& group) { return group.second.total; });
        return found == trees_.end() ? nullptr : &*found;
    }

    // Of gaps, by name.
    std::map<std::string, u64> hidden;

private:
    void visit(const Call& call, const Setting& outer) {
        const Setting setting = outer.within(call);
        const u64 time = call.self_split[own_.phase];
        path_.push_back(&call);
        if (time && call.kind == Call::Kind::gap)
            hidden[call.name] += time;
        else if (time)
            add(setting.kind(own_), time);
        for (const Call& child : call.children) visit(child, setting);
        path_.pop_back();
    }

    void add(OwnTime::Kind kind, u64 time) {
        // One handler may interrupt many places, and they are not to blame.
        const auto first = kind == OwnTime::Kind::interrupt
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

    const OwnTime& own_;
    Path path_;
    std::map<OwnTime::Kind, Call> trees_;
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

std::pair<const Call*, OwnTime::Owner> function_on(const Path& path, const OwnTime& own) {
    using Owner = OwnTime::Owner;
    const bool is_in_kvm =
        innermost(path, [](const Call& call) { return has_trait(call, Trait::runs_vcpu); });
    const bool is_kernels = own.kind == OwnTime::Kind::interrupt ||
                            own.kind == OwnTime::Kind::page_fault ||
                            (is_in_kvm && path.back()->home == Function::Home::kernel);
    if (const Call* vmm = is_kernels ? nullptr : vmm_function(path))
        return {own.phase == Phase::kvm ? nullptr : vmm, Owner::vmm};
    return {innermost(path, does_work), is_in_kvm ? Owner::kvm : Owner::kernel};
}

OwnTime time_of_wait(OwnTime::Kind kind, Phase phase, Wait::Kind wanted, const WaitTimes& waits) {
    OwnTime own{.kind = kind, .phase = phase};
    for (const auto& [wait, time] : waits) {
        if (wait.kind != wanted) continue;
        own.time += time;
        if (wait.other.kind != Party::Kind::unknown) own.others.push_back({wait.other, time});
    }
    std::ranges::stable_sort(own.others, std::greater(), &Share::time);
    return own;
}

}  // namespace

OwnTime refine(OwnTime own, const Call& calls) {
    const Groups groups(own, calls);
    const auto* largest = groups.largest();
    const auto gap =
        std::ranges::max_element(groups.hidden, {}, [](auto& one) { return one.second; });
    if (gap != groups.hidden.end() && (!largest || gap->second > largest->second.total)) {
        own.gap = gap->first;
        return own;
    }
    if (!largest) return own;

    const auto& [kind, tree] = *largest;
    const bool is_another_kind = kind != own.kind;
    const Path path = heavy_path(tree, own.time);
    if (path.empty() && !is_another_kind && own.phase != Phase::blocked) {
        own.kind = OwnTime::Kind::spread;
        return own;
    }
    own.kind = kind;
    if (is_another_kind) own.time = tree.total;
    if (const auto [function, owner] = function_on(path, own); function) {
        own.function = function->name;
        own.owner = owner;
        own.time = std::min(own.time, function->total);
    }
    return own;
}

OwnTime own_time_of(const HostTime& stall, const Call* calls) {
    using enum OwnTime::Kind;
    const WaitTimes waits = stall.waits();
    const OwnTime for_page = time_of_wait(page_fault, Phase::blocked, Wait::Kind::page, waits);
    OwnTime for_cpu = time_of_wait(waiting, Phase::waiting, Wait::Kind::cpu, waits);
    OwnTime asleep = time_of_wait(blocked, Phase::blocked, Wait::Kind::wake_up, waits);
    // Older recordings lack some waits of a very long exit, but the split is always whole.
    for_cpu.time = stall.split[Phase::waiting];
    asleep.time =
        stall.split[Phase::blocked] - std::min(stall.split[Phase::blocked], for_page.time);

    const std::array candidates{
        OwnTime{.kind = kvm, .phase = Phase::kvm, .time = stall.split[Phase::kvm]},
        OwnTime{.kind = vmm, .phase = Phase::vmm, .time = stall.split[Phase::vmm]}, for_cpu, asleep,
        for_page};
    const OwnTime& longest = *std::ranges::max_element(candidates, {}, &OwnTime::time);
    // Where a thread is preempted, or where KVM parks it, says nothing about why.
    const bool calls_tell_more = longest.kind != waiting && longest.kind != page_fault;
    return calls && calls_tell_more ? refine(longest, *calls) : longest;
}

}  // namespace kvmpt
