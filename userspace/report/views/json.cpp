// SPDX-License-Identifier: GPL-2.0
#include "report/views/json.h"

#include "report/views/json_parts.h"
#include "report/views/text.h"

namespace kvmpt {
namespace {

using kvmpt::describe;
using kvmpt::dump;

// Adds what the answer may be missing.
std::string dump(Json answer, const Query& query) {
    answer["losses"] = describe(query.losses());
    answer["damage"] = query.damage();
    answer["covered"] = describe_days(query.selection().days_covered());
    answer["slower_than_ns"] = query.threshold();
    answer["slow_io_ns"] = query.io_threshold();
    answer["unseen_io"] = query.unseen_io();
    return dump(answer);
}

Json describe(const Histogram& histogram) {
    Json buckets = Json::array();
    for (const auto& [bucket, count] : histogram.buckets())
        buckets.push_back({Histogram::lowest_in(bucket), count});
    return buckets;
}

Json describe_disks(const Summary& summary) {
    Json list = Json::array();
    for (const auto& [key, row] : summary.disks)
        list.push_back({{"vm", describe(summary.vms[key.vm])},
                        {"device", key.device},
                        {"backing", key.backing},
                        {"count", row.latency.count()},
                        {"p50_ns", row.latency.percentile(50)},
                        {"p99_ns", row.latency.percentile(99)},
                        {"max_ns", row.latency.max()},
                        {"oldest_ns", row.oldest},
                        {"histogram", describe(row.latency)}});
    return list;
}

Json describe(const Summary& summary, const RowKey& key, const Row& row) {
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
            {"histogram", describe(row.latency)}};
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

std::string json_of(const Summary& summary) {
    Json rows = Json::array(), intervals = Json::array(), behind = Json::array();
    for (const auto& [key, row] : summary.rows) rows.push_back(describe(summary, key, row));
    for (const auto& [count, sum, max, wall_time] : summary.intervals)
        intervals.push_back({{"count", count},
                             {"mean_ns", count ? sum / count : 0},
                             {"max_ns", max},
                             {"time", describe_moment(wall_time)}});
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
                 {"disks", describe_disks(summary)},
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
                                                              : summary.slowest[0].stall.latency()},
                 {"damage", summary.damage},
                 {"caveats", caveats_of(summary)},
                 {"covered", describe_days(summary.days)}});
}

std::string json_of(const std::vector<Finding>& findings, const Query& query) {
    return dump({{"exits", describe(findings)}}, query);
}

std::string json_of(const std::vector<Incident>& incidents, const Query& query) {
    Json list = Json::array();
    for (const Incident& incident : incidents) list.push_back(describe(incident));
    return dump({{"incidents", std::move(list)}}, query);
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
         {"guest_memory", describe(audit.guest_memory)},
         {"doubts", describe(audit.doubts)},
         {"records", audit.records},
         {"samples", audit.samples},
         {"trace_bytes", audit.trace_bytes},
         {"images", audit.images},
         {"marked",
          {{"guest_state", audit.marked_guest_state}, {"trace_guest", audit.marked_trace_guest}}}});
}

}  // namespace kvmpt
