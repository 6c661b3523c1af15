// SPDX-License-Identifier: GPL-2.0
#include "recorder/excerpts.h"

#include "diagnose/follow.h"

namespace kvmpt {
namespace {

// Those within `when`, and one on either side.
template <typename Item>
std::vector<Item> around(const std::vector<Item>& items, Interval when) {
    auto first = std::ranges::upper_bound(items, when.begin, {}, &Item::time);
    auto last = std::ranges::upper_bound(first, items.end(), when.end, {}, &Item::time);
    if (first != items.begin()) --first;
    if (last != items.end()) ++last;
    return {first, last};
}

// Copies parts of the live timeline. Addresses, and hashes of them, become small numbers.
class Cutter {
public:
    Cutter(KernelSource& source, Timeline& into)
        : source_(source), live_(source.timeline()), into_(into) {}

    void copy(const Reach& reach) {
        into_.known_since = live_.known_since;
        for (const auto& [resource, when] : reach) {
            if (resource.kind == Resource::Kind::thread)
                copy_thread(u32(resource.token), when);
            else if (resource.kind == Resource::Kind::cpu)
                copy_cpu(u16(resource.token), when);
            else
                copy_resource(resource, when);
        }
    }

    // Samples within a thread's time, and the stacks of the call sites that were copied.
    std::vector<SharedStack> copy_stacks(const Reach& reach) {
        std::vector<SharedStack> all, kept;
        for (const auto& [resource, when] : reach) {
            if (resource.kind != Resource::Kind::thread) continue;
            for (const SharedStack& stack : source_.stacks().of(u32(resource.token))) {
                const probe_capture& head = stack->head;
                const bool is_sample = head.type == PROBE_SAMPLE;
                if (is_sample ? when.meets({head.time, head.time})
                              : numbers_.contains(head.user_site))
                    all.push_back(stack);
            }
        }
        // Of too many, each call site and each thread's samples keep their share.
        const size_t stride = all.size() / most_excerpt_stacks + 1;
        std::map<std::tuple<u32, u32, CallSite, bool>, size_t> counts;
        for (const SharedStack& stack : all) {
            const probe_capture& head = stack->head;
            const CallSite site =
                head.type == PROBE_SAMPLE ? CallSite() : stored({head.user_site, head.kernel_site});
            if (counts[{head.tid, head.type, site, stack->bytes.empty()}]++ % stride) continue;
            into_.threads[head.tid].stacks.push_back(
                {head.time, StackEvent::Kind(head.type), site, u32(kept.size())});
            kept.push_back(stack);
        }
        return kept;
    }

    std::vector<u64> times;  // of all events that were copied

private:
    u32 number_of(u64 token) { return numbers_.try_emplace(token, numbers_.size()).first->second; }
    CallSite stored(CallSite site) { return {number_of(site.user), number_of(site.kernel)}; }

    Resource stored(const Resource& live) {
        using Kind = Resource::Kind;
        Resource resource = live;
        constexpr std::array addresses{Kind::futex, Kind::lock, Kind::cgroup, Kind::handler,
                                       Kind::kernel_lock};
        constexpr std::array named{Kind::disk, Kind::irq, Kind::handler, Kind::kernel_lock,
                                   Kind::frozen_files};
        if (std::ranges::count(addresses, live.kind)) resource.token = number_of(live.token);
        if (std::ranges::count(named, live.kind) && !into_.names.contains(resource))
            into_.names[resource] = source_.probes().name_of(live);
        if (live_.limits.contains(live)) into_.limits.try_emplace(resource, live_.limits.at(live));
        return resource;
    }

    void copy_thread(u32 tid, Interval when) {
        const Timeline::Thread& live = live_.thread(tid);
        Timeline::Thread& copy =
            into_.threads[tid] = {.task = live.task, .known_since = live.known_since};
        if (when.begin > when.end) return;  // it is only named
        copy.weights = live.weights;
        for (CpuWeight& weight : copy.weights) weight.cgroup = stored(weight.cgroup);
        copy.swapped_by = stored(live.swapped_by);
        copy_sightings({Resource::Kind::thread, tid, live.task.pid}, when);
        for (ThreadEvent event : live_.events_around(tid, when)) {
            event.site = stored(event.site);
            event.on = stored(event.on);
            event.by = stored(event.by);
            copy.events.push_back(event);
            times.push_back(event.time);
        }
        copy.interrupts = around(live.interrupts, when);
        for (LongInterrupt& interrupt : copy.interrupts) {
            interrupt.handler = stored(interrupt.handler);
            times.push_back(interrupt.time);
        }
    }

    void copy_cpu(u16 cpu, Interval when) {
        const CpuHistory& live = find_or_empty(live_.cpus, cpu);
        into_.cpus[cpu] = {around(live.switches, when), live.running, live.known_since};
        for (const ContextSwitch& one : into_.cpus[cpu].switches) times.push_back(one.time);
    }

    // A sleep can outlast the part of it that is wanted, so later ones count too.
    void copy_sightings(const Resource& of, Interval when) {
        for (Sighting sighting : find_or_empty(live_.sightings, of)) {
            if (sighting.time < with_lead(when.begin)) continue;
            sighting.site = stored(sighting.site);
            into_.sightings[of].push_back(std::move(sighting));
        }
    }

    void copy_resource(const Resource& resource, Interval when) {
        copy_sightings(resource, when);
        for (ResourceEvent event : around(find_or_empty(live_.resources, resource), when)) {
            event.site = stored(event.site);
            into_.resources[stored(resource)].push_back(event);
            times.push_back(event.time);
        }
    }

    KernelSource& source_;
    const Timeline& live_;
    Timeline& into_;
    std::unordered_map<u64, u32> numbers_{{0, 0}};
};

static_assert(u8(StackEvent::Kind::sleep) == PROBE_SLEEP &&
              u8(StackEvent::Kind::signal) == PROBE_SENDER);

// There are more `times` than fit.
Interval part_that_fits(std::vector<u64> times, const Scope& scope) {
    std::ranges::sort(times);
    // What is around the part comes on top.
    const size_t count = most_excerpt_events * 9 / 10;
    Interval best = scope.covered.within({times[times.size() - count], forever});
    for (size_t first = 0; !scope.snapshot_time && first + count < times.size(); ++first) {
        const Interval part =
            scope.covered.within({first ? times[first] : 0, times[first + count]});
        if (part.length() > best.length()) best = part;
    }
    return best;
}

std::vector<u64> times_of_events(const Reach& reach, KernelSource& source) {
    Timeline unused;
    Cutter cutter(source, unused);
    cutter.copy(reach);
    return std::move(cutter.times);
}

// Stalls that are to share an excerpt.
struct Sharers {
    Reach reach;
    RawExcerpt raw;
};

// Adds `more`, if the two have something in common and fit one excerpt.
bool try_to_join(Reach& reach, const Reach& more, KernelSource& source) {
    const auto is_shared = [&](const auto& one) { return reach.contains(one.first); };
    if (std::ranges::none_of(more, is_shared)) return false;
    Reach both = reach;
    for (const auto& [resource, when] : more) {
        Interval& hull = both.try_emplace(resource, when).first->second;
        hull = hull.with(when);
    }
    if (times_of_events(both, source).size() > most_excerpt_events) return false;
    reach = std::move(both);
    return true;
}

// Narrows the scope if it must.
Chain chain_that_fits(const Stall& stall, Scope& scope, Reach& reach, KernelSource& source) {
    Chain chain = follow(stall, scope, source.timeline(), reach);
    std::vector<u64> times = times_of_events(reach, source);
    if (times.size() <= most_excerpt_events) return chain;
    scope.covered = part_that_fits(std::move(times), scope);
    reach.clear();
    return follow(stall, scope, source.timeline(), reach);
}

void add_culprits(const Chain& chain, RawExcerpt& raw) {
    const auto add_runs = [&](const Hop& hop) {
        if (!hop.runs.empty()) raw.culprit_pids.insert(chain.task(hop.tid).pid);
        std::ranges::copy(hop.runs, std::back_inserter(raw.culprit_runs));
    };
    for_each_hop(chain.hops, add_runs);
    for_each_hop(chain.signals, add_runs);
}

}  // namespace

std::vector<RawExcerpt> cut_excerpts(std::span<const WantedExcerpt> wanted, KernelSource& source) {
    std::vector<Sharers> all;
    for (const WantedExcerpt& one : wanted) {
        Scope scope = one.scope;
        Reach reach;
        const Chain chain = chain_that_fits(one.stall, scope, reach, source);
        if (!chain.time()) continue;
        auto sharers = all.begin();
        while (sharers != all.end() && !try_to_join(sharers->reach, reach, source)) ++sharers;
        if (sharers == all.end()) sharers = all.insert(sharers, {std::move(reach)});
        sharers->raw.excerpt.scopes.push_back(scope);
        add_culprits(chain, sharers->raw);
    }
    std::vector<RawExcerpt> excerpts;
    for (auto& [reach, raw] : all) {
        Cutter cutter(source, raw.excerpt.timeline);
        cutter.copy(reach);
        raw.stacks = cutter.copy_stacks(reach);
        excerpts.push_back(std::move(raw));
    }
    return excerpts;
}

}  // namespace kvmpt
