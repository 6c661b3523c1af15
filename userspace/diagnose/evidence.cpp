// SPDX-License-Identifier: GPL-2.0
#include "diagnose/evidence.h"

#include <algorithm>
#include <bitset>

namespace kvmpt {
namespace {

void merge_alike(std::vector<Hop>& hops, const Evidence& evidence) {
    const auto way_of = [&](const Hop& hop) {
        std::bitset<trait_count> traits;
        const bool is_sleep = hop.kind == Hop::Kind::asleep;
        for (size_t trait = 0; is_sleep && trait < trait_count; ++trait)
            traits[trait] = evidence.shows(hop, Trait(trait));
        return std::tuple(hop.tid, hop.kind, hop.sleep, hop.end, hop.name, hop.limit, hop.on,
                          hop.blocker, traits,
                          is_sleep ? evidence.function_of(hop) : std::to_string(hop.other));
    };
    std::vector<decltype(way_of(Hop()))> ways;
    for (Hop& hop : std::exchange(hops, {})) {
        const size_t index = std::ranges::find(ways, way_of(hop)) - ways.begin();
        if (index == ways.size()) {
            ways.push_back(way_of(hop));
            hops.push_back(std::move(hop));
            continue;
        }
        Hop& same = hops[index];
        same.time += hop.time;
        same.count += hop.count;
        same.other = std::max(same.other, hop.other);
        std::ranges::copy(hop.samples, std::back_inserter(same.samples));
        std::ranges::copy(hop.runs, std::back_inserter(same.runs));
        std::ranges::copy(hop.spans, std::back_inserter(same.spans));
        coalesce(same.spans);
        std::ranges::move(hop.behind, std::back_inserter(same.behind));
    }
    for (Hop& hop : hops) merge_alike(hop.behind, evidence);
}

Hop take_out(const std::string& softirq, Hop& run, const Evidence& evidence) {
    Hop taken{.kind = Hop::Kind::running, .count = 1, .name = softirq, .spans = run.spans};
    for (const Hop::Sample& sample : std::exchange(run.samples, {})) {
        const bool is_in_it = softirq_on(evidence.paths[sample.stack]) == softirq;
        (is_in_it ? taken : run).samples.push_back(sample);
        if (is_in_it) taken.time += sample.time;
    }
    taken.time = std::min(taken.time, run.time);
    run.time -= taken.time;
    return taken;
}

void take_out_softirqs_behind(std::vector<Hop>& hops, const Evidence& evidence) {
    for (Hop& hop : hops) {
        take_out_softirqs_behind(hop.behind, evidence);
        if (hop.kind != Hop::Kind::ready) continue;
        for (Hop& run : std::exchange(hop.behind, {})) {
            for (const auto& [softirq, time] : evidence.softirqs_in(run))
                hop.behind.push_back(take_out(softirq, run, evidence));
            if (run.time) hop.behind.push_back(std::move(run));
        }
    }
}

}  // namespace

void Evidence::take_out_softirqs(Chain& own) const {
    take_out_softirqs_behind(own.hops, *this);
    take_out_softirqs_behind(own.signals, *this);
}

void Evidence::merge_alike_hops(Chain& own) const {
    merge_alike(own.hops, *this);
    for (Hop& signal : own.signals) merge_alike(signal.behind, *this);
}

bool Evidence::shows(u32 stack, Trait trait) const {
    return std::ranges::any_of(
        paths[stack], [&](const Function& function) { return has_trait(function.name, trait); });
}

bool Evidence::shows(const Hop& hop, Trait trait) const {
    return std::ranges::any_of(
        hop.samples, [&](const Hop::Sample& sample) { return shows(sample.stack, trait); });
}

std::map<std::string, u64> Evidence::softirqs_in(const Hop& hop) const {
    std::map<std::string, u64> times;
    if (hop.kind != Hop::Kind::running) return times;
    for (const Hop::Sample& sample : hop.samples)
        times[softirq_on(paths[sample.stack])] += sample.time;
    std::erase_if(times, [&](const auto& one) {
        return one.first.empty() || !is_notable_part(one.second, hop.time);
    });
    return times;
}

const CallPath& Evidence::path_of(const Hop& hop) const {
    static const CallPath none;
    const auto longest = std::ranges::max_element(hop.samples, {}, &Hop::Sample::time);
    return longest == hop.samples.end() ? none : paths[longest->stack];
}

// A library, or a system call, works for the program's function that called it. KVM and a
// softirq do not.
std::string Evidence::function_of(const Hop& hop) const {
    using enum Function::Home;
    const CallPath& path = path_of(hop);
    const bool is_kernels = shows(hop, Trait::runs_vcpu) || !softirq_on(path).empty();
    for (const Function::Home home : {is_kernels ? kernel : program, library, kernel})
        for (auto function = path.rbegin(); function != path.rend(); ++function)
            if (function->home == home && !has_trait(function->name, Trait::only_passes_time))
                return function->name;
    return "";
}

Purpose Evidence::purpose_of(const Hop& hop) const {
    if (hop.kind == Hop::Kind::page) return Purpose::page;
    if (hop.kind != Hop::Kind::asleep) return Purpose::other;
    if (hop.blocker.kind == Blocker::Kind::kernel_lock) return Purpose::kernel_lock;
    if (shows(hop, Trait::reads_swap)) return Purpose::swap;
    if (shows(hop, Trait::writes_to_pipe)) return Purpose::full_pipe;
    if (shows(hop, Trait::waits_for_socket_space)) return Purpose::full_socket;
    if (shows(hop, Trait::resolves_guest_fault) && !shows(hop, Trait::emulates))
        return Purpose::page;
    if (hop.sleep != Hop::Sleep::lock) return Purpose::other;
    return shows(hop, Trait::takes_big_lock) ? Purpose::big_lock : Purpose::lock;
}

}  // namespace kvmpt
