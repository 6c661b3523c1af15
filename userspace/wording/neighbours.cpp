// SPDX-License-Identifier: GPL-2.0
#include "wording/neighbours.h"

#include <fmt/format.h>

#include "base/text.h"
#include "wording/story.h"

namespace kvmpt {
namespace {

constexpr int nice_0 = 120;
constexpr u32 usual_weight = 100;

struct Group {
    std::string text, subject;
    u64 time = 0;
    u32 longest = 0;  // a tid
    size_t count = 0;
};

// The narrowest first.
enum class Likeness : u8 { thread, vm, name, process, cgroup };

// What the group's threads are, to follow their number; empty if this thread is in none.
std::string label_of(const Diagnosis& diagnosis, u32 tid, Likeness likeness) {
    const Task task = diagnosis.evidence.chain->task(tid);
    const Vm* vm = vm_of(diagnosis, task.pid);
    const auto& names = diagnosis.facts().task_names;
    switch (likeness) {
        case Likeness::thread: return std::to_string(tid);
        case Likeness::vm: return vm ? "of VM " + vm->label() : "";
        case Likeness::name: return names.contains(tid) ? "called " + names.at(tid) : "";
        case Likeness::process: return task.pid ? fmt::format("of process {}", task.pid) : "";
        default: return task.weight.cgroup.size() > 1 ? "of cgroup " + task.weight.cgroup : "";
    }
}

Group largest_group(const Diagnosis& diagnosis, Likeness likeness) {
    std::map<std::string, Group> groups;
    for (const auto& [party, time] : diagnosis.root_cause().neighbours) {
        const std::string label = label_of(diagnosis, party.tid, likeness);
        if (label.empty()) continue;
        Group& group =
            groups.try_emplace(label, Group{.subject = label, .longest = party.tid}).first->second;
        group.time += time;
        ++group.count;
    }
    Group largest;
    for (const auto& [label, group] : groups)
        if (group.time > largest.time) largest = group;
    largest.text = largest.count == 1 ? thread_name(diagnosis, largest.longest)
                                      : count_of(largest.count, "task") + " " + largest.subject;
    return largest;
}

// A wider group can take in bystanders, so it is named only where no narrower one has most of it.
Group best_group(const Diagnosis& diagnosis) {
    using enum Likeness;
    Group best;
    for (const Likeness likeness : {thread, vm, name, process, cgroup}) {
        Group group = largest_group(diagnosis, likeness);
        if (3 * group.time >= 2 * diagnosis.root_cause().time) return group;
        if (group.time > best.time) best = std::move(group);
    }
    return best;
}

struct Handicap {
    std::string text, advice;
};

// The scheduler weighs the two cgroups where their paths part. A task there has the usual weight.
Handicap weight_against(const Limit& own, const Limit& other) {
    const auto own_path = split(own.cgroup, "/"), other_path = split(other.cgroup, "/");
    if (own.weights.size() != own_path.size() || other.weights.size() != other_path.size())
        return {};
    const size_t level = std::ranges::mismatch(own_path, other_path).in1 - own_path.begin();
    const auto weight_of = [&](const Limit& one) {
        return level < one.weights.size() ? one.weights[level] : usual_weight;
    };
    const auto cgroup_of = [&](const Limit& one, std::span<const std::string_view> path) {
        return "cgroup " + std::string(one.cgroup.data(), path[level].end());
    };
    if (2 * weight_of(own) > weight_of(other)) return {};
    if (weight_of(own) < usual_weight)
        return {fmt::format(", as {} has a cpu.weight of {} against {}", cgroup_of(own, own_path),
                            weight_of(own), weight_of(other)),
                fmt::format("Raise the cpu.weight of {}.", cgroup_of(own, own_path))};
    return {fmt::format(", as {} has a cpu.weight of {} against {}", cgroup_of(other, other_path),
                        weight_of(other), weight_of(own)),
            fmt::format("Lower the cpu.weight of {}.", cgroup_of(other, other_path))};
}

// Nice values count only within one cgroup.
Handicap handicap_of(const Task& waiter, const Task& neighbour) {
    if (waiter.is_real_time() || neighbour.is_real_time()) return {};
    const bool are_known = !waiter.weight.cgroup.empty() && !neighbour.weight.cgroup.empty();
    if (are_known && waiter.weight.cgroup != neighbour.weight.cgroup)
        return weight_against(waiter.weight, neighbour.weight);
    // Three steps of nice are about a factor of two.
    if (waiter.priority <= nice_0 || waiter.priority < neighbour.priority + 3) return {};
    return {fmt::format(", as it runs at nice {}", waiter.priority - nice_0),
            "Lower the nice value of the thread that waited."};
}

}  // namespace

Neighbours neighbours_of(const Diagnosis& diagnosis) {
    const Cause& root = diagnosis.root_cause();
    if (root.neighbours.empty()) return {};
    const Group group = best_group(diagnosis);
    const size_t others = root.neighbours.size() - group.count;
    const Chain& chain = *diagnosis.evidence.chain;
    const Task neighbour = chain.task(group.longest);
    // A build or a backup is many processes of one name.
    std::string subject =
        group.count > 1 ? group.subject : label_of(diagnosis, group.longest, Likeness::name);
    if (subject.empty()) subject = std::to_string(neighbour.pid);
    if (3 * group.time < root.time)
        return {count_of(root.neighbours.size(), "task") + " that have nothing in common", subject,
                "The CPU has too much to do: give the VM CPUs of its own, or move some load away."};

    const std::string priority = priority_text(diagnosis, group.longest);
    std::string text = group.text + (priority.empty() ? "" : " at " + priority);
    if (!is_nearly_all(group.time, root.time)) text += " and " + count_of(others, "other");
    const Handicap handicap = handicap_of(chain.task(root.path.rbegin()[1]->tid), neighbour);
    const char* usual_advice = "Pin the two to different CPUs, or lower the other's priority.";
    return {text + handicap.text, subject,
            handicap.advice.empty() ? usual_advice : handicap.advice};
}

}  // namespace kvmpt
