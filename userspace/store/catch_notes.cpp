// SPDX-License-Identifier: GPL-2.0
// A field that a note lacks gets its default, so any may be added. None may be renamed or moved.
#include "store/catch_notes.h"

#include "base/error.h"
#include "store/json.h"

namespace kvmpt {

STORE_BY_NAME(Limit, kind, cgroup, amount, period, weights)
STORE_BY_NAME(CodeFile, path, build_id)
STORE_BY_NAME(Task, pid, priority)
STORE_AS_LIST(Stack::Frame, file, offset)
STORE_BY_NAME(Stack, kernel, user, memory)
STORE_AS_LIST(Hop::Sample, stack, time)
STORE_AS_LIST(Hop::Run, cpu, begin, end)

STORE_AS_LIST(ThreadEvent, time, kind, state, cpu, switches, site, on, by, in_disk)
STORE_AS_LIST(CpuWeight, time, cgroup, priority)
STORE_AS_LIST(LongInterrupt, time, length, handler)
STORE_AS_LIST(ResourceEvent, time, tid, signal, site)
STORE_AS_LIST(StackEvent, time, kind, site, stack)
STORE_AS_LIST(ContextSwitch, time, from, to, from_pid, to_pid, is_preemption, is_throttling)
STORE_BY_NAME(CpuHistory, switches, running, known_since)
STORE_BY_NAME(Timeline::Thread, task, events, interrupts, stacks, known_since, weights, swapped_by)
STORE_BY_NAME(Timeline, threads, cpus, resources, names, limits, stacks, files, known_since,
              sightings)
STORE_BY_NAME(Scope, tid, begin, covered, snapshot_time, unsampled_lead, recorder_pid)

namespace {

// Far more than the recorder wrote.
constexpr int deepest = 64;

[[noreturn]] void refuse() { throw Corruption("it has a corrupt catch"); }

void check_frames(const std::vector<Stack>& stacks, const std::vector<CodeFile>& files) {
    for (const Stack& stack : stacks)
        for (const Stack::Frame& frame : stack.user)
            if (frame.file >= files.size()) refuse();
}

template <typename Item>
void check_order(const std::vector<Item>& items) {
    if (!std::ranges::is_sorted(items, {}, &Item::time)) refuse();
}

template <typename T>
void take(const json& in, const char* key, T& field) {
    if (in.contains(key)) in.at(key).get_to(field);
}

std::vector<Hop> decode(const json& in, const char* key, const Chain& chain, int depth = 0) {
    std::vector<Hop> hops;
    if (!in.contains(key)) return hops;
    if (depth > deepest) refuse();
    for (const json& one : in.at(key)) {
        Hop& hop = hops.emplace_back();
        take(one, "kind", hop.kind);
        take(one, "tid", hop.tid);
        take(one, "time", hop.time);
        take(one, "count", hop.count);
        take(one, "sleep", hop.sleep);
        take(one, "end", hop.end);
        take(one, "other", hop.other);
        take(one, "name", hop.name);
        take(one, "limit", hop.limit);
        take(one, "samples", hop.samples);
        take(one, "runs", hop.runs);
        take(one, "spans", hop.spans);
        hop.behind = decode(one, "behind", chain, depth + 1);
        if (hop.kind > Hop::Kind::waking) hop.kind = Hop::Kind::unknown;
        for (const Hop::Sample& sample : hop.samples)
            if (sample.stack >= chain.stacks.size()) refuse();
        for (const Hop::Run& run : hop.runs)
            if (run.end < run.begin) refuse();
    }
    return hops;
}

}  // namespace

void to_json(json& out, const Excerpt& excerpt) {
    const std::vector<Scope>& scopes = excerpt.scopes;
    out = {{"scope", scopes.front()}, {"timeline", excerpt.timeline}};
    if (scopes.size() > 1) out["more_scopes"] = std::vector(scopes.begin() + 1, scopes.end());
}

void from_json(const json& in, Excerpt& excerpt) {
    Timeline& timeline = excerpt.timeline;
    take(in, "more_scopes", excerpt.scopes);
    take(in, "scope", *excerpt.scopes.emplace(excerpt.scopes.begin()));
    take(in, "timeline", timeline);
    check_frames(timeline.stacks, timeline.files);
    for (const auto& [number, cpu] : timeline.cpus) check_order(cpu.switches);
    for (const auto& [resource, events] : timeline.resources) check_order(events);
    for (const auto& [tid, thread] : timeline.threads) {
        check_order(thread.events);
        check_order(thread.interrupts);
        for (const StackEvent& event : thread.stacks)
            if (event.stack >= timeline.stacks.size()) refuse();
    }
}

void from_json(const json& in, Chain& chain) {
    take(in, "tid", chain.tid);
    take(in, "begin", chain.begin);
    take(in, "tasks", chain.tasks);
    take(in, "stacks", chain.stacks);
    take(in, "files", chain.files);
    check_frames(chain.stacks, chain.files);
    chain.hops = decode(in, "hops", chain);
    chain.signals = decode(in, "kicks", chain);
    chain.threads = decode(in, "threads", chain);
}

}  // namespace kvmpt
