// SPDX-License-Identifier: GPL-2.0
// Walks a chain to each of its ends, and adds up those that are the same.
#include "diagnose/rules/rules.h"

namespace kvmpt {

const Hop* Trail::waiter_for_cpu() const {
    return waiter() && waiter()->kind == Hop::Kind::ready ? waiter() : nullptr;
}

void Trail::blame(Cause cause, u64 time, Way way) {
    time = std::min(time, unblamed_);
    if (!time) return;
    unblamed_ -= time;
    const auto identity = [](const Cause& one) {
        return std::tie(one.kind, one.thread, one.name, one.limit, one.blocker);
    };
    const size_t index = std::ranges::find(causes_, identity(cause), identity) - causes_.begin();
    const std::vector<Share> neighbours = std::exchange(cause.neighbours, {});
    if (index == causes_.size()) {
        causes_.push_back(std::move(cause));
        longest_ways_.push_back(0);
    }
    Cause& sum = causes_[index];
    sum.time += time;
    for (const Share& share : neighbours) {
        const auto same = std::ranges::find(sum.neighbours, share.party, &Share::party);
        if (same == sum.neighbours.end())
            sum.neighbours.push_back(share);
        else
            same->time += share.time;
    }

    const u64 weight = way == Way::lacks_stack ? 0 : time;
    if (!sum.path.empty() && weight <= longest_ways_[index]) return;
    longest_ways_[index] = weight;
    sum.path = path_;
    if (way == Way::ends_at_waiter) sum.path.pop_back();
}

void Trail::visit(const Hop& next) {
    path_.push_back(&next);
    unblamed_ = next.time;
    for (rules::Rule* rule : rules::in_order)
        if (unblamed_) rule(*this);
    if (next.behind.empty()) blame({Cause::Kind::unknown});
    if (unblamed_)
        for (const Hop& behind : next.behind) visit(behind);
    path_.pop_back();
}

std::vector<Cause> Trail::walk() {
    for (const Hop& first : evidence.chain->hops) visit(first);
    // Only a stall of no length has none.
    if (causes_.empty())
        return {{.kind = Cause::Kind::split_only, .path = {evidence.chain->hops.data()}}};
    for (Cause& cause : causes_)
        std::ranges::stable_sort(cause.neighbours, std::greater(), &Share::time);
    std::ranges::stable_sort(causes_, std::greater(), &Cause::time);
    return std::move(causes_);
}

std::vector<Cause> find_causes(const Diagnosis& diagnosis) {
    std::vector<Cause> causes = Trail(diagnosis, {}).walk();
    const Cause& root = causes.front();
    if (2 * diagnosis.share_of(root) >= 1 || diagnosis.stall.storm()) return causes;
    SharedCaller shared = rules::find_shared_caller(diagnosis.evidence.chain->hops, diagnosis);
    return shared.hops ? Trail(diagnosis, std::move(shared)).walk() : causes;
}

}  // namespace kvmpt
