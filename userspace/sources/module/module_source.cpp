// SPDX-License-Identifier: GPL-2.0
// Joins the module's records with perf's sideband, and tells VMs apart.
#include "sources/module/module_source.h"

#include <x86intrin.h>

#include "store/layout.h"

namespace kvmpt {
using namespace perfdata;
namespace {

// 2 MiB a CPU: at 100,000 exits a second, the recorder may be away for 160 ms or more.
constexpr u32 ring_slots = 1 << 16;
// Stands for the serial where only the process is asked about.
constexpr u32 some_vm = ~0U;

}  // namespace

ModuleSource::ModuleSource(const Options& options, Losses& losses)
    : target_(options.target),
      losses_(losses),
      sideband_(options.code != ProcessTable::Code::of_none),
      clock_(sideband_.clock()),
      processes_(options.target.pids, options.code) {
    u32 wanted = 0;
    if (clock_) wanted |= KVMPT_WANT_TSC;
    if (options.guest_state) wanted |= KVMPT_WANT_GUEST_STATE;
    if (options.guest_clock) wanted |= KVMPT_WANT_GUEST_CLOCK;
    channel_.subscribe(ring_slots, wanted);
    saw_uevent();
    processes_.scan();
}

u64 ModuleSource::present() const {
    if (clock_) return clock_->to_time(__rdtsc());
    // Sleeping makes a context switch, whose record tells the time where the TSC does not.
    usleep(1);
    return sideband_.latest_time();
}

u64 ModuleSource::start(EventListener& listener) {
    listener_ = &listener;
    translator_.emplace(listener, losses_, std::bind_front(&ModuleSource::identify, this), clock_);
    sideband_.start();
    const u64 time = latest_ = present();
    channel_.read([&](const Batch& batch) { translator_->discard(batch); });
    sweep_timer_.start(time);
    return time;
}

// Without the TSC, perf's clock shows only in records, such as that of our own last switch.
u64 ModuleSource::now() {
    if (clock_) return clock_->to_time(__rdtsc());
    drain_sideband();
    return std::max(latest_, translator_->latest());
}

void ModuleSource::on_switch(Event event) {
    if (target_.has_cpu(event.cpu)) return events_.push_back(event);
    if (event.kind != Kind::switch_in || !vmms_.contains(event.pid)) return;
    event.kind = Kind::left;
    events_.push_back(event);
}

void ModuleSource::drain_sideband() {
    sideband_.drain([&](const Record& record, const Origin& origin) {
        latest_ = std::max(latest_, origin.time);
        if (record.type == PERF_RECORD_SWITCH_CPU_WIDE)
            on_switch(switch_event(record, origin));
        else
            changes_.emplace_back(draft(record), origin);
    });
    std::ranges::stable_sort(changes_, {}, [](const auto& change) { return change.second.time; });
    for (const auto& [change, origin] : changes_) {
        const Record record{change.type, change.misc, change.body};
        if (record.type == PERF_RECORD_LOST) {
            losses_[Loss::sideband] += parse_lost(record.body);
            events_.push_back(gap_event(origin));
        }
        if (record.type == PERF_RECORD_EXIT) events_.push_back(thread_end_event(record));
        processes_.apply(record, origin.time);
        listener_->on_sideband(record, origin);
    }
    changes_.clear();
    listener_->on_events(events_);
    events_.clear();
}

u32 ModuleSource::identify(u32 pid, u32 token) {
    const ProcessTable::Process& process = processes_[pid];
    if (!process.is_placed) drain_sideband();  // its fork may still be in a ring
    if (!process.is_target) return 0;
    if (!token) return some_vm;

    Vmm& vmm = vmms_[pid];
    if (const auto serial = vmm.serials.find(token); serial != vmm.serials.end())
        return serial->second;
    drain_sideband();  // for its name and its mappings
    if (vmm.born != process.born) {
        vmm.born = process.born;
        vmm.first = vmm.serials.size();
    }
    const Vm vm{.serial = ++last_serial_,
                .pid = pid,
                .index = u32(vmm.serials.size() - vmm.first),
                .name = vm_name_of(pid),
                .command = process.command};
    vmm.serials[token] = vm.serial;
    vms_[vm.serial] = vm;
    listener_->on_vm(vm);
    return vm.serial;
}

void ModuleSource::forget_ended_processes() {
    for (const u32 pid : processes_.sweep())
        if (const auto vmm = vmms_.extract(pid))
            for (const auto& [token, serial] : vmm.mapped().serials)
                listener_->on_vm_gone(vms_.extract(serial).mapped());
}

bool ModuleSource::saw_uevent() {
    const std::string count = read_line("/sys/kernel/uevent_seqnum");
    return std::exchange(uevents_, count) != count;
}

void ModuleSource::follow_host() {
    if (!saw_uevent()) return;
    drain_sideband();
    const std::set<u32> fresh = sideband_.follow_hotplug();
    losses_[Loss::hotplug] += fresh.size();
    listener_->on_host_change(fresh);
}

void ModuleSource::read_records() {
    drain_sideband();
    channel_.read(
        [&](const Batch& batch) { translator_->translate(batch, target_.has_cpu(batch.cpu)); });
    translator_->end_dump();
}

u64 ModuleSource::poll() {
    const u64 complete = now();
    read_records();
    if (sweep_timer_.fire(complete)) forget_ended_processes();
    if (host_timer_.fire(complete)) follow_host();
    return complete;
}

void ModuleSource::stop() {
    drain_sideband();
    translator_->end_dump();
    follow_host();
}

bool ModuleSource::is_runnable(u32 tid) const { return state_of_thread(tid) == 'R'; }

}  // namespace kvmpt
