// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <map>

#include "sources/kernel/kernel_source.h"

namespace kvmpt {

// Gives the events and stacks that a test queues, and notes what it is asked for.
struct ScriptedProbes : Probes {
    void set_vcpu(u32, bool) override {}
    void sample_stacks(u64 duration, u64 period) override { sample_period = duration ? period : 0; }
    void prefer(u32 task) override { preferred.insert(task); }
    void sample_cpu(u32 cpu) override { requests.push_back("cpu " + std::to_string(cpu)); }
    void read_events(u64 since, Listener& into) override {
        read_since = since;
        if (lost_until) into.on_loss(std::exchange(lost_until, 0));
        for (const probe_event& event : std::exchange(events, {})) into.on_event(event);
    }
    void read_stacks(Listener& into) override {
        for (const probe_cgroup& cgroup : std::exchange(cgroups, {})) into.on_cgroup(cgroup);
        for (RawStack& stack : std::exchange(stacks, {})) into.on_stack(std::move(stack));
        for (auto& [of, sighting] : std::exchange(sightings, {})) into.on_sighting(of, sighting);
    }
    void snapshot_states(u32, u32 tid) override { requests.emplace_back(tid ? "state" : "states"); }
    void snapshot_stacks(u32, Listener&) override { requests.emplace_back("stacks"); }
    void inspect(std::vector<Question> asked) override { questions = std::move(asked); }
    std::string name_of(const Resource& resource) override {
        if (resource.kind == Resource::Kind::disk) return "sda";
        if (resource.kind == Resource::Kind::irq) return "9";
        // A return address is looked up one byte early.
        const auto function = functions.lower_bound(resource.token);
        return function == functions.end() ? "slow_handler" : function->second;
    }

    std::vector<probe_event> events;
    std::vector<RawStack> stacks;
    std::vector<probe_cgroup> cgroups;
    std::vector<std::pair<Resource, Sighting>> sightings;
    std::map<u64, std::string> functions;  // by address
    u64 now = 0, lost_until = 0;

    std::vector<std::string> requests;
    std::vector<Question> questions;  // the last ones
    std::set<u32> preferred;
    u64 sample_period = 0;  // 0 while it takes none
    u64 read_since = forever;
    KernelSource source{*this, {[this] { return now; }, [] { return std::pair<u64, u64>(); }}};
};

}  // namespace kvmpt
