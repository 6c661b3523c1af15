// SPDX-License-Identifier: GPL-2.0
#include "report/incidents.h"

#include "wording/names.h"
#include "wording/story.h"

namespace kvmpt {
namespace {

// A slow disk or a busy CPU hits one VM after the other.
constexpr u64 same_moment = 1 * second;

// What the VMs that one cause hits have in common. Most causes are within one process.
std::string subject_of(const Finding& finding) {
    using enum RootCause::Kind;
    if (finding.roots.empty() || finding.roots[0].path.empty())
        return std::to_string(finding.exit.pid);
    const RootCause& root = finding.roots[0];
    const Hop& last = *root.path.back();
    const auto process_of = [&](u32 tid) {
        const auto& tasks = finding.evidence.chain->tasks;
        return std::to_string(tasks.contains(tid) ? tasks.at(tid).pid : finding.exit.pid);
    };
    switch (root.kind) {
        case handler:
        case disk:
        case irq: return last.name;
        case cpu_quota:
        case memory_limit:
        case freeze: return root.limit.cgroup;
        case network:
        case idle_cpu:
        case real_time_throttling: return "";
        case stop_signal:
        case debugger: return process_of(last.other);
        // A build or a backup is many processes of one name.
        case neighbour: {
            const auto& names = finding.facts().task_names;
            const u32 tid = root.neighbours.front().party.tid;
            return names.contains(tid) ? names.at(tid) : process_of(tid);
        }
        default: return process_of(last.tid);
    }
}

Catch::Verdict verdict_of(const Finding& finding) {
    const Story story = story_of(finding);
    Catch::Verdict verdict{*story.key ? story.key : key_of(finding.cause.kind), story.text,
                           subject_of(finding), story.share, finding.evidence.chain != nullptr};
    // The trace may show more, and only explain decodes it.
    if (verdict.kind == "unknown" && !finding.cause.gap.empty())
        verdict.text = fmt::format("{}, where no stack was taken",
                                   finding.cause.phase == Phase::kvm ? "in KVM" : "in the VMM");
    return verdict;
}

}  // namespace

Catch catch_of(const Finding& finding) {
    const Stall& stall = finding.exit;
    return {.run = finding.facts().run(),
            .tid = stall.tid,
            .begin = stall.begin,
            .end = stall.end,
            .latency = stall.latency(),
            .wall_time = finding.wall_time(),
            .is_finished = stall.ending == Exit::Ending::entry,
            .vm = finding.vm(),
            .vcpu = stall.vcpu,
            .reason = stall.reason.name(),
            .cause = verdict_of(finding)};
}

std::vector<std::string> Incident::vm_names() const {
    std::vector<std::string> names;
    std::set<std::string> seen;
    for (const Catch& stall : stalls)
        if (seen.insert(stall.vm.name_or_label()).second) names.push_back(stall.vm.name_or_label());
    return names;
}

std::vector<Incident> group_into_incidents(std::vector<Catch> catches) {
    std::ranges::stable_sort(catches, {}, &Catch::wall_time);
    std::vector<Incident> incidents;
    std::map<std::pair<std::string, std::string>, size_t> latest;  // by kind and subject
    for (Catch& one : catches) {
        const Interval when = one.when();
        size_t& index =
            latest.try_emplace({one.cause.kind, one.cause.subject}, forever).first->second;
        if (index == forever || when.begin > incidents[index].when.end + same_moment) {
            index = incidents.size();
            incidents.push_back({.when = when});
        }
        incidents[index].when.end = std::max(incidents[index].when.end, when.end);
        incidents[index].stalls.push_back(std::move(one));
    }
    for (Incident& incident : incidents)
        std::ranges::stable_sort(incident.stalls, std::greater(), &Catch::latency);
    return incidents;
}

std::vector<Incident> find_incidents(Query& query) {
    std::map<std::tuple<u64, u64, u32>, Catch> known;
    const auto add = [&](const Catch& one) { known[one.key()].update(one); };
    std::optional<StackNames> names;
    query.scan(
        {.stall =
             [&](Recording& recording, const Stall& stall) {
                 const Facts& facts = recording.facts();
                 if (!facts.is_flight() || facts.is_below_threshold(stall)) return;
                 Finding finding{
                     .known = &facts, .exit = stall, .evidence = {recording.chain_of(stall)}};
                 finding.conclude(*names);
                 add(catch_of(finding));
             },
         .before_file = [&](Recording& recording) { names.emplace(recording.stack_names()); },
         .index = [&](const CatchIndex& index) { std::ranges::for_each(index.catches, add); }});

    std::vector<Catch> catches;
    catches.reserve(known.size());
    for (auto& [key, one] : known) catches.push_back(std::move(one));
    std::vector<Incident> incidents = group_into_incidents(std::move(catches));
    const auto is_selected = std::bind_front(&Query::selects, &query);
    for (Incident& incident : incidents)
        std::ranges::stable_partition(incident.stalls, is_selected);
    std::erase_if(incidents,
                  [&](const Incident& incident) { return !is_selected(incident.stalls.front()); });
    return incidents;
}

}  // namespace kvmpt
