// SPDX-License-Identifier: GPL-2.0
// A field that a note lacks gets its default, so any may be added. None may be renamed or moved.
#include "store/chain_note.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace kvmpt {

using nlohmann::json;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Limit, kind, cgroup, amount, period)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(CodeFile, path, build_id)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Chain::Task, pid, priority)

// Lists, since a chain has thousands.
void to_json(json& out, const Stack::Frame& frame) { out = {frame.file, frame.offset}; }
void from_json(const json& in, Stack::Frame& frame) { frame = {in.at(0), in.at(1)}; }
void to_json(json& out, const Hop::Sample& sample) { out = {sample.stack, sample.time}; }
void from_json(const json& in, Hop::Sample& sample) { sample = {in.at(0), in.at(1)}; }
void to_json(json& out, const Hop::Run& run) { out = {run.cpu, run.begin, run.end}; }
void from_json(const json& in, Hop::Run& run) { run = {in.at(0), in.at(1), in.at(2)}; }

void to_json(json& out, const Interval& span) { out = {span.begin, span.length()}; }
void from_json(const json& in, Interval& span) {
    span = {in.at(0), in.at(0).get<u64>() + in.at(1).get<u64>()};
}
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Stack, kernel, user, memory)

namespace {

// Far more than the recorder writes.
constexpr int deepest = 64;

[[noreturn]] void refuse() { throw Corruption("it has a corrupt chain"); }

json encode(const std::vector<Hop>& hops) {
    json list = json::array();
    for (const Hop& hop : hops) {
        json out{{"kind", hop.kind}, {"tid", hop.tid}, {"time", hop.time}, {"count", hop.count}};
        if (hop.sleep != Hop::Sleep::plain) out["sleep"] = hop.sleep;
        if (hop.end != Hop::End::not_yet) out["end"] = hop.end;
        if (hop.other) out["other"] = hop.other;
        if (!hop.name.empty()) out["name"] = hop.name;
        if (hop.limit.kind != Limit::Kind::none) out["limit"] = hop.limit;
        if (!hop.samples.empty()) out["samples"] = hop.samples;
        if (!hop.runs.empty()) out["runs"] = hop.runs;
        if (!hop.spans.empty()) out["spans"] = hop.spans;
        if (!hop.behind.empty()) out["behind"] = encode(hop.behind);
        list.push_back(std::move(out));
    }
    return list;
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
        // That of a later release.
        if (hop.kind > Hop::Kind::waking) hop.kind = Hop::Kind::unknown;
        for (const Hop::Sample& sample : hop.samples)
            if (sample.stack >= chain.stacks.size()) refuse();
        for (const Hop::Run& run : hop.runs)
            if (run.end < run.begin) refuse();
    }
    return hops;
}

}  // namespace

void to_json(json& out, const Chain& chain) {
    out = {{"tid", chain.tid},
           {"begin", chain.begin},
           {"hops", encode(chain.hops)},
           {"kicks", encode(chain.kicks)},
           {"threads", encode(chain.threads)},
           {"tasks", chain.tasks},
           {"stacks", chain.stacks},
           {"files", chain.files}};
}

void from_json(const json& in, Chain& chain) {
    take(in, "tid", chain.tid);
    take(in, "begin", chain.begin);
    take(in, "tasks", chain.tasks);
    take(in, "stacks", chain.stacks);
    take(in, "files", chain.files);
    for (const Stack& stack : chain.stacks)
        for (const Stack::Frame& frame : stack.user)
            if (frame.file >= chain.files.size()) refuse();
    chain.hops = decode(in, "hops", chain);
    chain.kicks = decode(in, "kicks", chain);
    chain.threads = decode(in, "threads", chain);
}

}  // namespace kvmpt
