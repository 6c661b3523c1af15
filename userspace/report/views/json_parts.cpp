// SPDX-License-Identifier: GPL-2.0
#include "report/views/json_parts.h"

#include "base/calendar.h"
#include "wording/names.h"
#include "wording/story.h"

namespace kvmpt {
namespace {

Json describe_source(const SourceLines& source) {
    Json list = Json::array();
    for (const auto& [function, file, line] : source)
        list.push_back({{"function", function}, {"file", file}, {"line", line}});
    return list;
}

Json describe_thread(const Finding& finding, u32 tid) {
    if (!tid) return nullptr;
    return {{"tid", tid},
            {"pid", finding.evidence.chain->task(tid).pid},
            {"name", find_or_empty(finding.facts().task_names, tid)}};
}

Json describe_limit(const Limit& limit) {
    constexpr std::array files{"", "cpu.max", "memory.high", "memory.max", "cgroup.freeze"};
    if (limit.kind == Limit::Kind::none || size_t(limit.kind) >= files.size()) return nullptr;
    return {{"cgroup", limit.cgroup},
            {"file", files[size_t(limit.kind)]},
            {"amount", limit.amount},
            {"period_ns", limit.period}};
}

Json describe_lines(const Finding& finding, const std::vector<Story::Line>& lines) {
    constexpr std::array kinds{"unknown", "running", "interrupted", "waiting", "throttled",
                               "asleep",  "page",    "stopped",     "traced",  "frozen",
                               "kick",    "waking",  "request"};
    Json list = Json::array();
    for (const auto& [hop, depth, text, function, source] : lines) {
        Json stack = Json::array(), spans = Json::array();
        for (const auto& [begin, end] : hop->spans) spans.push_back({begin, end});
        for (const Function& one : finding.evidence.path_of(*hop)) stack.push_back(one.name);
        list.push_back({{"depth", depth},
                        {"kind", kinds[size_t(hop->kind)]},
                        {"thread", describe_thread(finding, hop->tid)},
                        {"time_ns", hop->time},
                        {"count", hop->count},
                        {"function", function},
                        {"text", text},
                        {"stack", stack},
                        {"source", describe_source(source)},
                        {"spans_ns", spans}});
    }
    return list;
}

void add_root_cause(const Finding& finding, Json& out) {
    const Story story = story_of(finding);
    const Cause& root = finding.root_cause();
    const Hop last = finding.has_chain() ? *root.path.back() : Hop();
    out["root_cause"] = {
        {"kind", story.key},
        {"text", story.text},
        {"share", story.share},
        {"function", story.function},
        {"thread", describe_thread(finding, last.tid)},
        {"by", describe_thread(finding, root.signal ? root.signal->tid : last.other)},
        {"name", last.name},
        {"limit", describe_limit(root.limit)},
        {"advice", story.advice},
        {"explained_ns", finding.explained_time()}};
    out["chain"] = describe_lines(finding, story.chain);
    out["threads"] = describe_lines(finding, story.threads);
    for (const ThreadTree& other : finding.others)
        out["other_calls"].push_back({{"thread", describe_thread(finding, other.tid)},
                                      {"calls_from", other.is_from_trace ? "trace" : "stacks"},
                                      {"calls", describe(other.tree)["children"]}});
}

}  // namespace

std::string dump(const Json& value) {
    return value.dump(-1, ' ', true, Json::error_handler_t::replace);
}

Json describe(const Vm& vm) {
    return {{"label", vm.label()},
            {"name", vm.name},
            {"pid", vm.pid},
            {"index", vm.index},
            {"command", vm.command}};
}

Json describe(const TimeSplit& split) {
    Json out;
    for (const PhaseInfo& info : phases) out[info.key] = split[info.phase];
    return out;
}

Json describe_moment(u64 wall_time) { return wall_time ? Json(format_iso(wall_time)) : Json(); }

Json describe_days(const std::vector<Interval>& days) {
    Json list = Json::array();
    for (const auto& [begin, end] : days)
        list.push_back({{"from", describe_moment(begin)}, {"until", describe_moment(end)}});
    return list;
}

Json describe(const Losses& losses) {
    Json out;
    for (size_t i = 0; i < loss_causes.size(); ++i) out[loss_causes[i].key] = losses.counts[i];
    return out;
}

Json describe(const Call& call, u32 depth) {
    // jq reads 256 levels, and counts three for a call.
    constexpr u32 deepest = 80;
    constexpr std::array kinds{"function", "interrupt", "exception", "waiting", "blocked", "gap"};
    Json out{{"name", call.name},
             {"object", call.object},
             {"kind", kinds[size_t(call.kind)]},
             {"calls", call.count},
             {"total_ns", call.total},
             {"self_ns", depth < deepest ? call.self : call.total},
             {"in_kernel", call.is_code() && call.home == Function::Home::kernel},
             {"children", Json::array()}};
    if (!call.source.empty()) out["source"] = describe_source(call.source);
    if (depth < deepest)
        for (const Call& child : call.children)
            out["children"].push_back(describe(child, depth + 1));
    return out;
}

Json describe(const std::vector<Finding>& findings) {
    Json list = Json::array();
    for (const auto& finding : findings) {
        const Stall& exit = finding.stall;
        const OwnTime& own = finding.own;
        Json out{{"id", exit.id()},
                 {"vm", describe(finding.vm())},
                 {"vcpu", vcpu_number(exit.vcpu)},
                 {"tid", exit.tid},
                 {"reason", exit.reason.name()},
                 {"reason_code", exit.reason.code},
                 {"nested", exit.nested},
                 {"time", describe_moment(finding.wall_time())},
                 {"begin_ns", exit.begin},
                 {"end_ns", exit.end},
                 {"finished", exit.ending == Exit::Ending::entry},
                 {"latency_ns", exit.latency()},
                 {"split_ns", describe(exit.split)},
                 {"cause",
                  {{"kind", key_of(own.kind)},
                   {"function", own.function},
                   {"text", text_of(own, finding.facts())},
                   {"time_ns", own.time},
                   {"phase", info_of(own.phase).key}}},
                 {"exits", exit.exits()},
                 {"storm", nullptr},
                 {"root_cause", nullptr},
                 {"chain", Json::array()},
                 {"threads", Json::array()},
                 {"other_calls", Json::array()}};
        if (exit.storm()) {
            out["split_ns"]["guest"] = exit.storm()->guest_time;
            out["storm"] = {{"target", target_text(*exit.storm())}};
        }
        if (const SlowIo* io = exit.io())
            out["request"] = {{"device", io->device},
                              {"backing", io->backing},
                              {"operation", io->operation},
                              {"text", request_text(exit)}};
        if (const std::optional<StallSum>& sum = exit.sum)
            out["sum"] = {{"count", sum->stalls},
                          {"total_ns", sum->latency},
                          {"begin_ns", sum->begin},
                          {"end_ns", sum->end},
                          {"split_ns", describe(sum->split)}};
        if (exit.found != Stall::Found::no) out["began_before_recorder"] = true;
        if (finding.has_chain() || exit.storm()) add_root_cause(finding, out);
        if (finding.tree) {
            out["resolution_ns"] = finding.resolution;
            out["calls_from"] = finding.tree_is_from_trace ? "trace" : "stacks";
            out["calls_are_scaled"] = finding.tree_is_from_trace && exit.lacks_stretches();
            out["calls"] = describe(*finding.tree)["children"];
        }
        list.push_back(std::move(out));
    }
    return list;
}

Json describe(const Incident& incident) {
    const Catch& worst = incident.stalls.front();
    Json stalls = Json::array();
    for (const Catch& stall : incident.stalls)
        stalls.push_back({{"id", stall.id()},
                          {"time", describe_moment(stall.wall_time)},
                          {"vm", describe(stall.vm)},
                          {"vcpu", vcpu_number(stall.vcpu)},
                          {"reason", stall.reason},
                          {"finished", stall.is_finished},
                          {"latency_ns", stall.latency},
                          {"count", stall.stalls},
                          {"total_ns", stall.total},
                          {"cause", stall.cause.text},
                          {"share", stall.cause.share}});
    return {{"from", describe_moment(incident.tally.when.begin)},
            {"until", describe_moment(incident.tally.when.end)},
            {"longest_ns", std::ranges::max(incident.stalls, {}, &Catch::latency).latency},
            {"count", incident.tally.stalls},
            {"total_ns", incident.tally.total},
            {"kind", worst.cause.kind},
            {"cause", worst.cause.text},
            {"vms", incident.vm_names()},
            {"stalls", std::move(stalls)}};
}

}  // namespace kvmpt
