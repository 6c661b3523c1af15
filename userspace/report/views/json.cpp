// SPDX-License-Identifier: GPL-2.0
#include "report/views/json.h"

#include <nlohmann/json.hpp>

#include "report/names.h"
#include "report/pc_devices.h"
#include "report/story.h"
#include "report/views/text.h"

namespace kvmpt {
namespace {

using Json = nlohmann::ordered_json;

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

Json describe(const Call& call) {
    constexpr std::array kinds{"function", "interrupt", "exception", "waiting", "blocked", "gap"};
    Json out{
        {"name", call.name},        {"object", call.object},  {"kind", kinds[size_t(call.kind)]},
        {"calls", call.count},      {"total_ns", call.total}, {"self_ns", call.self},
        {"children", Json::array()}};
    for (const Call& child : call.children) out["children"].push_back(describe(child));
    return out;
}

Json describe(const Losses& losses) {
    Json out;
    for (size_t i = 0; i < loss_causes.size(); ++i) out[loss_causes[i].key] = losses.counts[i];
    return out;
}

// Adds what the answer may be missing.
std::string dump(Json answer, const Query& query) {
    answer["losses"] = describe(query.losses());
    answer["damage"] = query.damage();
    answer["slower_than_ns"] = query.threshold();
    return dump(answer);
}

int vcpu_number(u16 vcpu) { return vcpu == unknown_vcpu ? -1 : vcpu; }

Json describe_thread(const Finding& finding, u32 tid) {
    if (!tid) return nullptr;
    const auto& names = finding.facts().task_names;
    const auto& tasks = finding.evidence.chain->tasks;
    return {{"tid", tid},
            {"pid", tasks.contains(tid) ? tasks.at(tid).pid : 0},
            {"name", names.contains(tid) ? names.at(tid) : ""}};
}

Json describe(const Limit& limit) {
    constexpr std::array files{"", "cpu.max", "memory.high", "memory.max", "cgroup.freeze"};
    if (limit.kind == Limit::Kind::none || size_t(limit.kind) >= files.size()) return nullptr;
    return {{"cgroup", limit.cgroup},
            {"file", files[size_t(limit.kind)]},
            {"amount", limit.amount},
            {"period_ns", limit.period}};
}

Json describe(const Finding& finding, const std::vector<Story::Line>& lines) {
    constexpr std::array kinds{"unknown",   "running", "interrupted", "waiting",
                               "throttled", "asleep",  "page",        "stopped",
                               "traced",    "frozen",  "kick",        "waking"};
    Json list = Json::array();
    for (const auto& [hop, depth, text, function] : lines) {
        Json stack = Json::array();
        for (const Function& one : finding.evidence.path_of(*hop)) stack.push_back(one.name);
        list.push_back({{"depth", depth},
                        {"kind", kinds[size_t(hop->kind)]},
                        {"thread", describe_thread(finding, hop->tid)},
                        {"time_ns", hop->time},
                        {"count", hop->count},
                        {"function", function},
                        {"text", text},
                        {"stack", stack}});
    }
    return list;
}

void add_root_cause(const Finding& finding, Json& out) {
    const Story story = story_of(finding);
    const RootCause& root = finding.roots.front();
    const Hop last = root.path.empty() ? Hop() : *root.path.back();
    out["root_cause"] = {{"kind", story.key},
                         {"text", story.text},
                         {"share", story.share},
                         {"function", story.function},
                         {"thread", describe_thread(finding, last.tid)},
                         {"by", describe_thread(finding, root.kick ? root.kick->tid : last.other)},
                         {"name", last.name},
                         {"limit", describe(root.limit)},
                         {"advice", story.advice},
                         {"explained_ns", finding.explained_time()}};
    out["chain"] = describe(finding, story.chain);
    out["threads"] = describe(finding, story.threads);
    for (const ThreadTree& other : finding.others)
        out["other_calls"].push_back({{"thread", describe_thread(finding, other.tid)},
                                      {"calls_from", other.is_from_trace ? "trace" : "stacks"},
                                      {"calls", describe(other.tree)["children"]}});
}

Json describe(const std::vector<Finding>& findings) {
    Json list = Json::array();
    for (const auto& finding : findings) {
        const Exit& exit = finding.exit;
        const Cause& cause = finding.cause;
        Json out{{"id", exit.id()},
                 {"vm", describe(finding.vm())},
                 {"vcpu", vcpu_number(exit.vcpu)},
                 {"tid", exit.tid},
                 {"reason", exit.reason.name()},
                 {"reason_code", exit.reason.code},
                 {"nested", exit.nested},
                 {"begin_ns", exit.begin},
                 {"end_ns", exit.end},
                 {"finished", exit.ending == Exit::Ending::entry},
                 {"latency_ns", exit.latency()},
                 {"split_ns", describe(exit.split)},
                 {"cause",
                  {{"kind", key_of(cause.kind)},
                   {"function", cause.function},
                   {"text", finding.cause_text()},
                   {"time_ns", cause.time},
                   {"phase", info_of(cause.phase).key}}},
                 {"exits", exit.exits},
                 {"storm", nullptr},
                 {"root_cause", nullptr},
                 {"chain", Json::array()},
                 {"threads", Json::array()},
                 {"other_calls", Json::array()}};
        if (exit.storm) {
            out["split_ns"]["guest"] = exit.storm->guest_time;
            out["storm"] = {{"target", target_text(*exit.storm)}};
        }
        if (!finding.roots.empty()) add_root_cause(finding, out);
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

Json describe(const Summary& summary, const RowKey& key, const Row& row) {
    Json buckets = Json::array();
    for (const auto& [bucket, count] : row.latency.buckets())
        buckets.push_back({Histogram::lowest_in(bucket), count});
    return {{"vm", describe(summary.vms[key.vm])},
            {"vcpu", vcpu_number(key.vcpu)},
            {"reason", key.reason.name()},
            {"reason_code", key.reason.code},
            {"count", row.exits},
            {"paired", row.latency.count()},
            {"rate", row.rate(summary.duration)},
            {"p50_ns", row.latency.percentile(50)},
            {"p99_ns", row.latency.percentile(99)},
            {"p999_ns", row.latency.percentile(99.9)},
            {"max_ns", row.latency.max()},
            {"total_ns", row.split.total()},
            {"split_ns", describe(row.split)},
            {"histogram", buckets}};
}

Json describe(const Summary& summary, const Summary::Addresses& addresses) {
    Json list = Json::array();
    for (const auto& [place, seen] : heaviest(addresses, 100, &Summary::Accesses::total))
        list.push_back({{"vm", describe(summary.vms[place.first])},
                        {"address", fmt::format("{:#x}", place.second)},
                        {"count", seen.total},
                        {"reads", seen.reads},
                        {"writes", seen.writes},
                        {"fetches", seen.fetches}});
    return list;
}

Json describe(const Audit::Findings& findings) {
    Json list = Json::array();
    for (const auto& [what, evidence] : findings)
        list.push_back({{"what", what}, {"count", evidence.count}, {"first", evidence.first}});
    return list;
}

}  // namespace

std::string json_string(std::string_view text) { return dump(text); }

std::string json_of_phases() {
    Json out;
    for (const PhaseInfo& info : phases) out[info.key] = info.name;
    return dump(out);
}

std::string json_of(const Summary& summary) {
    Json rows = Json::array(), intervals = Json::array(), behind = Json::array();
    for (const auto& [key, row] : summary.rows) rows.push_back(describe(summary, key, row));
    for (const auto& [count, sum, max] : summary.intervals)
        intervals.push_back(
            {{"count", count}, {"mean_ns", count ? sum / count : 0}, {"max_ns", max}});
    for (const auto& [task, time] : summary.waited_behind)
        behind.push_back({{"task", task}, {"time_ns", time}});
    const bool has_counts = summary.counted.begin <= summary.counted.end;
    return dump({{"exits", summary.total.exits},
                 {"paired", summary.total.latency.count()},
                 {"duration_ns", summary.duration},
                 {"slower_than_ns", summary.slower_than},
                 {"total_ns", summary.total.split.total()},
                 {"split_ns", describe(summary.total.split)},
                 {"is_split", summary.is_ours},
                 {"waited_behind", behind},
                 {"losses", describe(summary.losses)},
                 {"rows", rows},
                 {"slowest", describe(summary.slowest)},
                 {"pages", describe(summary, summary.pages)},
                 {"mmio", describe(summary, summary.mmio)},
                 {"addresses_are_lower_bounds", summary.addresses_are_estimates},
                 {"interval_ns", summary.interval_length},
                 {"intervals", intervals},
                 {"counted_from_ns", has_counts ? summary.counted.begin : 0},
                 {"counted_until_ns", summary.counted.end},
                 {"waited_behind_total_ns", summary.waiting_with_names()},
                 {"longest_stall_ns", summary.slowest.empty() ? summary.longest_stall
                                                              : summary.slowest[0].exit.latency()},
                 {"damage", summary.damage},
                 {"caveats", caveats_of(summary)}});
}

std::string json_of(const std::vector<Finding>& findings, const Query& query) {
    return dump({{"exits", describe(findings)}}, query);
}

std::string json_of(const Comparison& comparison, const Query& query) {
    Json functions = Json::array();
    for (const Difference& one : differences(comparison))
        functions.push_back(
            {{"name", one.function}, {"slow_ns", one.slow}, {"typical_ns", one.typical}});
    return dump(
        {{"slow",
          {{"exits", comparison.slow.exits}, {"least_latency_ns", comparison.slow_latency}}},
         {"typical",
          {{"exits", comparison.typical.exits}, {"median_latency_ns", comparison.typical_latency}}},
         {"functions", functions}},
        query);
}

std::string json_of(const std::map<std::string, Profile>& profiles, const Query& query) {
    Json list = Json::array();
    for (const auto& [reason, profile] : profiles)
        list.push_back({{"reason", reason},
                        {"exits", profile.exits},
                        {"calls", describe(profile.tree)["children"]}});
    return dump({{"reasons", list}}, query);
}

std::string json_of(const std::vector<Check>& checks, bool ok) {
    constexpr std::array grades{"ok", "limited", "no_pt", "failed"};
    Json list = Json::array();
    for (const Check& check : checks)
        list.push_back({{"name", check.name},
                        {"grade", grades[size_t(check.grade)]},
                        {"text", check.text},
                        {"remedy", check.remedy}});
    return dump({{"ok", ok}, {"checks", list}});
}

std::string json_of(const Audit& audit) {
    return dump(
        {{"verdict", audit.verdict()},
         {"guest_trace", describe(audit.guest_trace)},
         {"guest_state", describe(audit.guest_state)},
         {"doubts", describe(audit.doubts)},
         {"records", audit.records},
         {"samples", audit.samples},
         {"trace_bytes", audit.trace_bytes},
         {"marked",
          {{"guest_state", audit.marked_guest_state}, {"trace_guest", audit.marked_trace_guest}}}});
}

}  // namespace kvmpt
