// SPDX-License-Identifier: GPL-2.0
#include "recorder/sums.h"

namespace kvmpt {
namespace {

// A burst is told soon, and a VM that never stops fills no disk.
constexpr u64 first_period = 2 * second, longest_period = 20 * second;
constexpr i64 stretches_at_each_end = 4;

Phase longest_phase(const Stall& stall) {
    const auto time_of = [&](const PhaseInfo& one) {
        return one.is_idle ? 0 : stall.split[one.phase];
    };
    return std::ranges::max_element(phases, {}, time_of)->phase;
}

// Without the scheduler's events, whoever had the CPU may be innocent.
Stall without_evidence(Stall stall) {
    stall.forget_others();
    if (stall.io()) stall.io()->waits.clear();
    std::vector<Stretch>& stretches = stall.stretches;
    if (std::ssize(stretches) > 2 * stretches_at_each_end)
        stretches.erase(stretches.begin() + stretches_at_each_end,
                        stretches.end() - stretches_at_each_end);
    return stall;
}

}  // namespace

Stall sum_of(const std::optional<Stall>& sum, const Stall& more) {
    StallSum total = more.total();
    if (sum) total.add(sum->total());
    Stall longest = sum && sum->latency() >= more.latency() ? *sum : without_evidence(more);
    longest.sum = total;
    return longest;
}

void Sums::add(const Stall& stall) {
    const Sum first{.due = stall.end + first_period, .period = first_period};
    Sum& sum = sums_.try_emplace({stall.vm, longest_phase(stall), stall.subject.index()}, first)
                   .first->second;
    sum.longest = sum_of(sum.longest, stall);
    ++stalls_;
}

std::vector<Stall> Sums::take(u64 now) {
    std::vector<Stall> complete;
    std::erase_if(sums_,
                  [&](const auto& one) { return now >= one.second.due && !one.second.longest; });
    for (auto& [key, sum] : sums_) {
        if (now < sum.due || !sum.longest) continue;
        complete.push_back(std::move(*sum.longest));
        sum.longest.reset();
        sum.period = std::min(2 * sum.period, longest_period);
        sum.due += sum.period;
    }
    return complete;
}

}  // namespace kvmpt
