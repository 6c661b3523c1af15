// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "sources/process_table.h"
#include "sources/sideband.h"
#include "sources/module/record_translator.h"
#include "sources/module/channel.h"

namespace kvmpt {

// What to record. An empty set means all.
struct Target {
    std::set<u32> pids, cpus;

    [[nodiscard]] bool has_cpu(u32 cpu) const { return cpus.empty() || cpus.contains(cpu); }
};

// Gathers all but the trace: the module's records and the sideband.
class ModuleSource {
public:
    struct Options {
        Target target;
        bool with_code = false, guest_state = false, guest_clock = false;
    };

    // Subscribes, which pins the module. Nothing reaches the listener before start().
    ModuleSource(const Options& options, EventListener& listener, Losses& losses);

    // Drops the records made so far, and returns the time.
    u64 start();
    // Hands the listener everything up to the time that it returns, and maybe more.
    u64 poll();
    // Hands over the last of the sideband, and whatever is being held back.
    void stop();
    // Whether a CPU or a module may have come or gone since the last call.
    bool saw_uevent();
    // Returns the CPUs that came online.
    std::set<u32> follow_hotplug();

    Channel& channel() { return channel_; }
    ProcessTable& processes() { return processes_; }
    [[nodiscard]] const std::optional<perfdata::Clock>& clock() const { return clock_; }
    [[nodiscard]] const std::unordered_map<u32, Vm>& vms() const { return vms_; }
    [[nodiscard]] bool is_vmm(u32 pid) const { return vmms_.contains(pid); }
    [[nodiscard]] u64 exits() const { return translator_.exits(); }

private:
    struct Vmm {
        u64 born = 0;
        size_t first = 0;  // VMs before this one are of an earlier process with the same pid
        std::map<u32, u32> serials;  // by the module's token
    };

    u64 now();
    void drain_sideband();
    void on_switch(Event event);
    u32 identify(u32 pid, u32 token);
    void forget_ended_processes();

    Target target_;
    EventListener& listener_;
    Losses& losses_;
    Channel channel_;
    Sideband sideband_;
    std::optional<perfdata::Clock> clock_;
    ProcessTable processes_;
    RecordTranslator translator_;
    std::unordered_map<u32, Vmm> vmms_;
    std::unordered_map<u32, Vm> vms_;
    u32 last_serial_ = 0;
    std::vector<Event> events_;
    std::vector<std::pair<perfdata::Draft, perfdata::Origin>> changes_;
    u64 latest_ = 0, last_sweep_ = 0;
    std::string uevents_;
};

}  // namespace kvmpt
