// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "base/periodic.h"
#include "sources/module/channel.h"
#include "sources/module/record_translator.h"
#include "sources/process_table.h"
#include "sources/sideband.h"
#include "sources/target.h"

namespace kvmpt {

// The live host: the module's records, and perf's sideband for switches and processes.
class ModuleSource : public EventSource {
public:
    struct Options {
        Target target;
        ProcessTable::Code code = ProcessTable::Code::of_none;
        bool guest_state = false, guest_clock = false;
    };

    // Subscribes, which pins the module.
    ModuleSource(const Options& options, Losses& losses);

    u64 start(EventListener& listener) override;
    u64 poll() override;
    void stop() override;
    [[nodiscard]] bool is_runnable(u32 tid) const override;
    [[nodiscard]] u64 exits() const override { return translator_->exits(); }
    [[nodiscard]] const Vms& vms() const override { return vms_; }

    // Hands over what has come since the last poll, and does nothing else.
    void read_records();

    // The present, without reading any record.
    [[nodiscard]] u64 present() const;

    Channel& channel() { return channel_; }
    ProcessTable& processes() { return processes_; }
    [[nodiscard]] const std::optional<perfdata::Clock>& clock() const { return clock_; }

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
    bool saw_uevent();
    void follow_host();

    Target target_;
    Losses& losses_;
    EventListener* listener_ = nullptr;
    Channel channel_;
    Sideband sideband_;
    std::optional<perfdata::Clock> clock_;
    ProcessTable processes_;
    std::optional<RecordTranslator> translator_;

    std::unordered_map<u32, Vmm> vmms_;
    Vms vms_;
    u32 last_serial_ = 0;
    std::vector<Event> events_;
    std::vector<std::pair<perfdata::Draft, perfdata::Origin>> changes_;
    u64 latest_ = 0;
    Periodic sweep_timer_{30 * second}, host_timer_{50 * millisecond};
    std::string uevents_;
};

}  // namespace kvmpt
