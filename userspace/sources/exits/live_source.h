// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "base/periodic.h"
#include "sources/exits/bpf/vcpus.h"
#include "sources/exits/bpf_tap.h"
#include "sources/exits/channel.h"
#include "sources/exits/host_clock.h"
#include "sources/exits/quick_exits.h"
#include "sources/exits/record_translator.h"
#include "sources/process_table.h"
#include "sources/sideband.h"
#include "sources/target.h"

namespace kvmpt {

// The live host: the records of the module or of BPF, and perf's sideband for switches and
// processes.
class LiveSource : public EventSource {
public:
    struct Options {
        Target target;
        ProcessTable::Code code = ProcessTable::Code::of_none;
        bool guest_state = false, guest_clock = false;
        bool uses_module = true;
        std::optional<Counting> counting;  // without it, every exit is sent to userspace
        // Is asked once for each VM.
        std::function<std::string(u32 pid)> command_line_of = kvmpt::command_line_of;
        bool knows_ended_vmms = false;  // whether that function does
    };

    LiveSource(const Options& options, Losses& losses);

    void prepare() override;
    u64 start(EventListener& listener) override;
    u64 poll() override;
    void stop() override;
    [[nodiscard]] bool is_runnable(u32 tid) const override;
    void report_counts() override;
    [[nodiscard]] bool keeps_switches() const override { return counting_.has_value(); }
    [[nodiscard]] std::vector<ContextSwitch> switches(u32 cpu, Interval when,
                                                      u64 most) const override;
    [[nodiscard]] const Vms& vms() const override { return vms_; }

    // Passes on what has come since the last poll, and does nothing else.
    void read_records();

    // How many it has passed on, or counted.
    [[nodiscard]] u64 exits() const;
    [[nodiscard]] u64 exits_without_slot() const {
        return quick_ ? quick_->exits_without_slot() : 0;
    }
    // The present, without reading any record.
    u64 present() { return clock_.now(); }
    // Threads have lately been new to us. Until the next poll, the kernel sends all exits of
    // any more.
    [[nodiscard]] bool is_settling() const { return quick_ && quick_->is_settling(now_); }
    // Their pids by their tids, for all VMs, recorded or not.
    [[nodiscard]] const std::map<u32, u32>& vcpu_threads();

    // The same at no cost, with some that have ended.
    [[nodiscard]] const std::map<u32, u32>& vcpu_threads_seen() {
        return translator_->pids_of_vcpu_threads();
    }

    // Null without the module.
    Channel* module() { return module_ ? &*module_ : nullptr; }
    ProcessTable& processes() { return processes_; }
    [[nodiscard]] const std::optional<perfdata::Clock>& clock() const { return clock_.of_tsc(); }

private:
    struct Vmm {
        u64 born = 0;
        size_t first = 0;  // VMs before this one are of an earlier process with the same pid
        std::map<u32, u32> serials;  // by the module's token
    };

    void attach_probes(const Options& options);
    void read_batches(const std::function<void(const Batch&)>& take);
    void set_clock();
    void find_stalled_vcpus();
    void pass_on_found_vcpus();
    void drain_sideband();
    void on_switch(Event event);
    [[nodiscard]] std::string name_of(u32 pid, const ProcessTable::Process& process) const;
    u32 identify(u32 pid, u32 token);
    void forget_ended_processes();
    void count_misses();
    bool saw_uevent();
    void follow_host();

    Target target_;
    std::function<std::string(u32)> command_line_of_;
    Losses& losses_;
    EventListener* listener_ = nullptr;
    HostClock clock_;
    perfdata::Clock record_clock_;
    std::optional<Counting> counting_;
    std::optional<Channel> module_;
    std::optional<BpfTap> bpf_;  // stands in for the module
    std::optional<Area> area_;   // empty if the records come over netlink
    Sideband sideband_;
    ProcessTable processes_;
    std::optional<RecordTranslator> translator_;
    std::optional<QuickExits> quick_;

    std::unordered_map<u32, Vmm> vmms_;
    Vms vms_;
    u32 last_serial_ = 0;
    std::vector<found_vcpu> found_;
    u64 found_at_ = 0;
    std::vector<Event> events_;
    std::vector<std::pair<perfdata::Draft, perfdata::Origin>> changes_;
    u64 now_ = 0, misses_ = 0;
    Periodic sweep_timer_{30 * second}, host_timer_{50 * millisecond}, miss_timer_{1 * second};
    std::string uevents_;
};

}  // namespace kvmpt
