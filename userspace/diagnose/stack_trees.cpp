// SPDX-License-Identifier: GPL-2.0
#include "diagnose/stack_trees.h"

#include "diagnose/own_time.h"

namespace kvmpt {
namespace {

Call::Kind kind_of(const Function& function) {
    if (function.role == Function::Role::interrupt) return Call::Kind::interrupt;
    return function.role == Function::Role::exception ? Call::Kind::exception
                                                      : Call::Kind::function;
}

Call call_of(const Function& function) {
    return {.name = function.name,
            .object = function.object,
            .kind = kind_of(function),
            .home = function.home,
            .source = function.source};
}

// Puts `call` below a chain of callers, and returns the outermost.
Call under(std::span<const Function> callers, Call call) {
    for (auto function = callers.rbegin(); function != callers.rend(); ++function) {
        Call caller = call_of(*function);
        caller.total = call.total;
        caller.children.push_back(std::move(call));
        call = std::move(caller);
    }
    return call;
}

class StackTree {
public:
    StackTree(const Evidence& evidence, const AbsenceNamer& name_absence)
        : evidence_(evidence), name_absence_(name_absence) {}

    void add(const Hop& hop) {
        switch (hop.kind) {
            case Hop::Kind::running: return add_run(hop);
            case Hop::Kind::interrupted:
                return add({},
                           {.name = hop.name.substr(0, hop.name.find(' ')),
                            .object = "kernel",
                            .kind = Call::Kind::interrupt},
                           Phase::kvm, hop.time);
            case Hop::Kind::waking:
            case Hop::Kind::ready: return add_wait(hop, {Wait::Kind::cpu});
            case Hop::Kind::throttled:
                return add_wait(hop, {Wait::Kind::cpu, {Party::Kind::quota}});
            case Hop::Kind::page: return add_wait(hop, {Wait::Kind::page});
            case Hop::Kind::unknown: return add_unsampled(hop.time);
            case Hop::Kind::signal: return;
            default: return add_wait(hop, {Wait::Kind::wake_up});
        }
    }

    Call tree;

private:
    void add(std::span<const Function> callers, Call leaf, Phase phase, u64 time) {
        if (!time) return;
        leaf.total = leaf.self = leaf.self_split[phase] = time;
        tree.total += time;
        tree.add_child(under(callers, std::move(leaf)));
    }

    void add_wait(const Hop& hop, const Wait& wait) {
        const Absence absence{Absence::Kind::wait, wait};
        add(evidence_.path_of(hop),
            {.name = name_absence_(absence), .kind = absence.call_kind(), .count = hop.count},
            wait.kind == Wait::Kind::cpu ? Phase::waiting : Phase::blocked, hop.time);
    }

    // Either phase on the CPU may have had it.
    void add_unsampled(u64 time) {
        if (!time) return;
        Call gap{.name = name_absence_({Absence::Kind::unsampled}), .kind = Call::Kind::gap};
        gap.total = gap.self = gap.self_split[Phase::kvm] = gap.self_split[Phase::vmm] = time;
        tree.total += time;
        tree.add_child(std::move(gap));
    }

    void add_run(const Hop& hop) {
        u64 rest = hop.time;
        for (const Hop::Sample& sample : hop.samples) {
            const std::span<const Function> path = evidence_.paths[sample.stack];
            if (path.empty() || sample.time > rest) continue;
            rest -= sample.time;
            const bool is_in_kvm = evidence_.shows(sample.stack, Trait::runs_vcpu);
            add(path.first(path.size() - 1), call_of(path.back()),
                is_in_kvm ? Phase::kvm : Phase::vmm, sample.time);
        }
        add_unsampled(rest);
    }

    const Evidence& evidence_;
    const AbsenceNamer& name_absence_;
};

// Those of the longest-standing stack that has the function.
std::span<const Function> callers_of(const Call& call, u32 tid, const Evidence& evidence) {
    std::span<const Function> callers;
    u64 longest = 0;
    const auto look_at = [&](const Hop& hop) {
        for (const Hop::Sample& sample : hop.samples) {
            if (hop.tid != tid || sample.time <= longest) continue;
            const CallPath& path = evidence.paths[sample.stack];
            const auto found = std::ranges::find(path, call.name, &Function::name);
            if (found == path.end()) continue;
            callers = {path.begin(), found};
            longest = sample.time;
        }
    };
    for_each_hop(evidence.chain->hops, look_at);
    for_each_hop(evidence.chain->signals, look_at);
    return callers;
}

bool may_be_blocked(const Hop& hop) {
    using enum Hop::Kind;
    constexpr std::array kinds{asleep, page, stopped, traced, frozen, unknown};
    return std::ranges::count(kinds, hop.kind);
}

// The stack of the thread's longest sleep, if no other can have had over a tenth of this wait.
std::span<const Function> callers_of_sleep(u64 time, u32 tid, const Evidence& evidence) {
    const Hop* longest = nullptr;
    u64 all = 0;
    for_each_hop(evidence.chain->hops, [&](const Hop& hop) {
        if (hop.tid != tid || !may_be_blocked(hop)) return;
        all += hop.time;
        if (!longest || hop.time > longest->time) longest = &hop;
    });
    if (!longest) return {};
    const bool covers_wait = is_nearly_all(longest->time, time);
    const bool is_alone = 10 * (all - longest->time) <= time;
    if (!covers_wait || !is_alone || longest->kind != Hop::Kind::asleep) return {};
    return evidence.path_of(*longest);
}

}  // namespace

void SelfTimes::add(const Call& call) {
    if (call.is_code()) code.add(call.self_split);
    if (call.kind == Call::Kind::gap) gaps += call.self;
    for (const Call& child : call.children) add(child);
}

std::string busiest_function(const Call& tree) {
    const TimeSplit code = SelfTimes(tree).code;
    const Phase phase = code[Phase::kvm] > code[Phase::vmm] ? Phase::kvm : Phase::vmm;
    return refine({.kind = OwnTime::Kind::vmm, .phase = phase, .time = code[phase]}, tree).function;
}

Call tree_of_thread(u32 tid, const std::vector<Hop>& hops, const Evidence& evidence,
                    const AbsenceNamer& name_absence) {
    StackTree stacks(evidence, name_absence);
    for_each_hop(hops, [&](const Hop& hop) {
        if (hop.tid == tid) stacks.add(hop);
    });
    return std::move(stacks.tree);
}

void add_callers(Call& tree, u32 tid, const Evidence& evidence) {
    for (Call& call : std::exchange(tree.children, {})) {
        const u64 asleep = call.kind == Call::Kind::blocked ? call.self_split[Phase::blocked] : 0;
        const std::span<const Function> callers =
            asleep ? callers_of_sleep(asleep, tid, evidence) : callers_of(call, tid, evidence);
        tree.add_child(under(callers, std::move(call)));
    }
}

}  // namespace kvmpt
