// SPDX-License-Identifier: GPL-2.0
#include "sources/module/module_source.h"

#include <x86intrin.h>

#include "store/layout.h"

namespace kvmpt {

using namespace perfdata;

namespace {

// 2 MiB a CPU: at 100,000 exits a second, the recorder may be away for 160 ms or more.
constexpr u32 ring_slots = 1 << 16;
constexpr u64 sweep_period = 30 * second;
constexpr u32 some_vm = ~0U;

}  // namespace

ModuleSource::ModuleSource(const Options& options, EventListener& listener, Losses& losses)
    : target_(options.target),
      listener_(listener),
      losses_(losses),
      sideband_(options.with_code),
      clock_(sideband_.clock()),
      processes_(options.target.pids, options.with_code),
      translator_(listener, losses, std::bind_front(&ModuleSource::identify, this), clock_) {
    channel_.subscribe(ring_slots, (clock_ ? KVMPT_WANT_TSC : 0) |
                                       (options.guest_state ? KVMPT_WANT_GUEST_STATE : 0) |
                                       (options.guest_clock ? KVMPT_WANT_GUEST_CLOCK : 0));
    saw_uevent();
    processes_.scan();
}

u64 ModuleSource::start() {
    sideband_.start();
    usleep(1);
    last_sweep_ = now();
    channel_.read([&](const Batch& batch) { translator_.discard(batch); });
    return last_sweep_;
}

// Without the TSC, perf's clock shows only in records, such as that of our own last switch.
u64 ModuleSource::now() {
    if (clock_) return clock_->to_time(__rdtsc());
    drain_sideband();
    return std::max(latest_, translator_.latest());
}

void ModuleSource::on_switch(Event event) {
    if (target_.has_cpu(event.cpu)) return events_.push_back(event);
    if (event.kind != Kind::switch_in || !is_vmm(event.pid)) return;
    event.kind = Kind::left;
    events_.push_back(event);
}

void ModuleSource::drain_sideband() {
    sideband_.drain([&](const Record& record, const Origin& origin) {
        latest_ = std::max(latest_, origin.time);
        if (record.type == PERF_RECORD_SWITCH_CPU_WIDE)
            return on_switch(switch_event(record, origin));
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
        listener_.on_sideband(record, origin);
    }
    changes_.clear();
    listener_.on_events(events_);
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
    if (vmm.born != process.born) vmm.born = process.born, vmm.first = vmm.serials.size();
    const Vm vm{++last_serial_, pid, u32(vmm.serials.size() - vmm.first),
                vm_name_in(read_file(fmt::format("/proc/{}/cmdline", pid)).value_or("")),
                process.command};
    vmm.serials[token] = vm.serial;
    listener_.on_vm(vms_[vm.serial] = vm);
    return vm.serial;
}

void ModuleSource::forget_ended_processes() {
    for (const u32 pid : processes_.sweep())
        if (const auto vmm = vmms_.extract(pid))
            for (const auto& [token, serial] : vmm.mapped().serials)
                listener_.on_vm_gone(vms_.extract(serial).mapped());
}

u64 ModuleSource::poll() {
    const u64 complete = now();
    drain_sideband();
    channel_.read(
        [&](const Batch& batch) { translator_.translate(batch, target_.has_cpu(batch.cpu)); });
    translator_.end_dump();
    if (complete - last_sweep_ > sweep_period) forget_ended_processes(), last_sweep_ = complete;
    return complete;
}

void ModuleSource::stop() {
    drain_sideband();
    translator_.end_dump();
}

bool ModuleSource::saw_uevent() {
    const std::string count = read_line("/sys/kernel/uevent_seqnum");
    return std::exchange(uevents_, count) != count;
}

std::set<u32> ModuleSource::follow_hotplug() {
    drain_sideband();
    std::set<u32> fresh = sideband_.follow_hotplug();
    losses_[Loss::hotplug] += fresh.size();
    return fresh;
}

}  // namespace kvmpt
