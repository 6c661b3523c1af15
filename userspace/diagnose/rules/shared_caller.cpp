// SPDX-License-Identifier: GPL-2.0
#include <set>

#include "diagnose/rules/rules.h"

namespace kvmpt::rules {
namespace {

// Fewer runs or sleeps of one kind are each a cause worth telling.
constexpr u64 least_parts = 10;

// The innermost function of the program that has two thirds of that thread's sampled time.
std::string caller_shared_by(const std::vector<Hop>& hops, const Evidence& evidence) {
    std::map<std::string, std::pair<u64, size_t>> found;  // the time, and the depth
    std::set<std::string> of_all_work;
    u64 all = 0;
    for (const Hop& hop : hops) {
        for (const Hop::Sample& sample : hop.samples) {
            const CallPath& path = evidence.paths[sample.stack];
            const bool is_of_guest = evidence.shows(sample.stack, Trait::runs_vcpu);
            std::set<std::string> counted;
            all += sample.time;
            for (size_t depth = 0; depth < path.size(); ++depth) {
                const Function& function = path[depth];
                if (function.home != Function::Home::program ||
                    !counted.insert(function.name).second)
                    continue;
                if (is_of_guest || has_trait(function.name, Trait::only_passes_time) ||
                    has_trait(function.name, Trait::runs_all_work))
                    of_all_work.insert(function.name);
                found[function.name] = {found[function.name].first + sample.time, depth};
            }
        }
    }
    std::pair<size_t, std::string> best;
    for (const auto& [name, where] : found)
        if (3 * where.first >= 2 * all && !of_all_work.contains(name))
            best = std::max(best, {where.second, name});
    return best.second;
}

}  // namespace

SharedCaller find_shared_caller(const std::vector<Hop>& hops, const Diagnosis& diagnosis) {
    u64 time = 0;
    for (const Hop& hop : hops) {
        if (hop.kind != Hop::Kind::running && hop.kind != Hop::Kind::asleep &&
            hop.kind != Hop::Kind::waking && hop.kind != Hop::Kind::request)
            continue;
        if (SharedCaller inner = find_shared_caller(hop.behind, diagnosis); inner.hops)
            return inner;
        if (hop.count >= least_parts) time += hop.time;
    }
    const auto is_of_other = [&](const Hop& hop) { return hop.tid && hop.tid != hops.front().tid; };
    if (2 * time < diagnosis.explained_time() || std::ranges::any_of(hops, is_of_other)) return {};
    const std::string function = caller_shared_by(hops, diagnosis.evidence);
    return function.empty() ? SharedCaller() : SharedCaller{&hops, function};
}

// Thousands of short runs and sleeps are one piece of work, if they have one caller.
void shared_caller(Trail& trail) {
    const auto& [hops, function] = trail.shared;
    const Hop& hop = trail.hop();
    if (!hops || std::ranges::none_of(*hops, [&](const Hop& one) { return &one == &hop; })) return;
    const Cause cause{.kind = Cause::Kind::shared_caller,
                      .thread = hop.tid,
                      .name = function,
                      .spares_others = true};
    if (hop.kind == Hop::Kind::waking) return trail.blame(cause, forever, Trail::Way::lacks_stack);
    u64 sampled = 0, within = 0;
    for (const Hop::Sample& sample : hop.samples) {
        sampled += sample.time;
        if (std::ranges::count(trail.evidence.paths[sample.stack], function, &Function::name))
            within += sample.time;
    }
    if (within) trail.blame(cause, u64(double(hop.time) * double(within) / double(sampled)));
}

}  // namespace kvmpt::rules
