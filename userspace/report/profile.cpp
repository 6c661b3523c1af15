// SPDX-License-Identifier: GPL-2.0
#include "report/profile.h"

#include "base/terminal.h"

namespace kvmpt {
namespace {

void add_self_times(const Call& call, std::map<std::string, u64>& times) {
    if (call.self) times[call.name] += call.self;
    for (const Call& child : call.children) add_self_times(child, times);
}

}  // namespace

void Profile::add(Call exit_tree, u64 count) {
    exits += count;
    tree.name = exit_tree.name;
    tree.total += exit_tree.total, tree.self += exit_tree.self;
    for (Call& child : exit_tree.children) tree.add_child(std::move(child));
}

std::map<std::string, u64> Profile::self_times() const {
    std::map<std::string, u64> times;
    add_self_times(tree, times);
    return times;
}

std::map<std::string, Profile> profile(std::deque<Recording>& recordings, const GroupOf& group_of) {
    std::vector<std::map<std::string, Profile>> by_thread(DecoderPool::threads());
    bool has_trace = false;
    for (Recording& recording : recordings) {
        recording.load();
        if (!recording.trace().was_recorded()) continue;
        has_trace = true;
        DecoderPool pool(recording, [&](size_t thread, const std::string& group, Call tree) {
            by_thread[thread][group].add(std::move(tree));
        });
        recording.scan({.exit = [&](const Exit& exit) {
            if (const auto group = exit.has_latency() ? group_of(recording, exit) : std::nullopt)
                pool.add(*group, exit);
        }});
        pool.flush();
        recording.unload();
    }
    clear_status();
    if (!has_trace)
        throw Error(
            "{} has no trace, so it has no functions to show\nkvmpt report needs none. Trace needs "
            "a host with Intel PT.",
            recordings.back().name());
    for (size_t thread = 1; thread < by_thread.size(); ++thread)
        for (auto& [group, part] : by_thread[thread])
            by_thread[0][group].add(std::move(part.tree), part.exits);
    return std::move(by_thread[0]);
}

Comparison compare(std::deque<Recording>& recordings, Selection& filter) {
    constexpr u64 most_slow = 100, most_typical = 1000;
    Histogram latencies;
    std::multiset<u64> highest;
    u64 threshold = 0;
    for (Recording& recording : recordings) {
        recording.scan({.exit = [&](const Exit& exit) {
            if (!exit.has_latency() || !filter.passes(recording.facts(), exit)) return;
            latencies.add(exit.latency());
            if (highest.insert(exit.latency()); highest.size() > most_slow)
                highest.erase(highest.begin());
        }});
        if (recording.facts().is_flight()) threshold = recording.facts().info->slower_than;
    }
    filter.require_known_names();
    if (highest.empty() || *highest.rbegin() <= threshold) return {};
    // Slow is the top percent, or what the flight recorder caught.
    while (highest.size() > 1 &&
           (threshold ? *highest.begin() <= threshold : highest.size() > latencies.count() / 100))
        highest.erase(highest.begin());
    Comparison out{latencies.percentile(50), *highest.begin()};
    const u64 low = latencies.percentile(25) * 31 / 32, high = latencies.percentile(75) * 33 / 32;
    const u64 stride = latencies.count() / 2 / most_typical + 1;
    u64 seen = 0;
    auto groups =
        profile(recordings,
                [&](const Recording& recording, const Exit& exit) -> std::optional<std::string> {
                    if (!filter.passes(recording.facts(), exit)) return {};
                    out.resolution = recording.trace().resolution();
                    if (exit.latency() >= out.slow_latency) return "slow";
                    if (exit.latency() >= low && exit.latency() <= high && seen++ % stride == 0)
                        return "typical";
                    return {};
                });
    out.typical = std::move(groups["typical"]), out.slow = std::move(groups["slow"]);
    return out;
}

std::vector<Difference> differences(const Comparison& comparison) {
    std::map<std::string, Difference> by_name;
    for (const auto& [name, time] : comparison.typical.self_times())
        by_name[name].typical = time / comparison.typical.exits;
    for (const auto& [name, time] : comparison.slow.self_times())
        by_name[name].slow = time / comparison.slow.exits;
    std::vector<Difference> list;
    list.reserve(by_name.size());
    for (const auto& [name, times] : by_name) list.push_back({name, times.typical, times.slow});
    std::ranges::stable_sort(list, std::greater(),
                             [](const Difference& one) { return i64(one.slow - one.typical); });
    return list;
}

}  // namespace kvmpt
