// SPDX-License-Identifier: GPL-2.0
#include "timeline/cpu_history.h"

namespace kvmpt {

std::vector<Hold> CpuHistory::holders(Interval when) const {
    std::vector<Hold> holds;
    const auto hold_until = [&](u64 time, std::optional<u32> tid) {
        const Interval part = when.within({0, time});
        if (part.length()) holds.push_back({part, tid});
        when.begin = std::max(when.begin, time);
    };

    auto next = std::ranges::upper_bound(switches, when.begin, {}, &ContextSwitch::time);
    std::optional<u32> tid = running;
    if (next != switches.begin()) {
        tid = next[-1].to;
    } else if (next != switches.end()) {
        hold_until(std::min(next->time, known_since), {});
        tid = next->from;
    }
    for (; next != switches.end() && when.length(); ++next) {
        const bool lacks_switch = tid != next->from;
        hold_until(next->time, lacks_switch ? std::nullopt : tid);
        tid = next->to;
    }
    const bool lacks_last_switch = running && running != tid;
    hold_until(when.end, lacks_last_switch ? std::nullopt : tid);
    return holds;
}

Party CpuHistory::longest_holder(Interval when) const {
    std::map<u32, u64> times;
    for (const Hold& hold : holders(when))
        if (hold.tid) times[*hold.tid] += hold.when.length();
    const auto longest = std::ranges::max_element(times, {}, [](auto& one) { return one.second; });
    return longest == times.end() ? Party() : Party::on_cpu(longest->first);
}

}  // namespace kvmpt
