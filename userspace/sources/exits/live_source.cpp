// SPDX-License-Identifier: GPL-2.0
// Joins the kernel's records with perf's sideband, and tells VMs apart.
#include "sources/exits/live_source.h"

#include <sched.h>

#include "base/terminal.h"
#include "sources/exits/found_vcpus.h"
#include "sources/vm_names.h"
#include "store/layout.h"

namespace kvmpt {
using namespace perfdata;
namespace {

// Stands for the serial where only the process is asked about.
constexpr u32 some_vm = ~0U;
// Stands for a VM's token until a record brings the real one.
constexpr u32 token_of_found_vm = ~0U;

}  // namespace

LiveSource::LiveSource(const Options& options, Losses& losses)
    : target_(options.target),
      command_line_of_(options.command_line_of),
      losses_(losses),
      clock_(!options.uses_module),
      counting_(options.counting),
      sideband_(options.code != ProcessTable::Code::of_none, clock_.is_monotonic()),
      processes_(options.target.pids, options.code) {
    attach_probes(options);
    saw_uevent();
    if (!options.knows_ended_vmms) processes_.read_vm_names_at_exec();
    processes_.scan();
}

void LiveSource::attach_probes(const Options& options) {
    u32 wanted = 0;
    if (clock_.of_tsc() && options.uses_module) wanted |= KVMPT_WANT_TSC;
    if (options.guest_state) wanted |= KVMPT_WANT_GUEST_STATE;
    if (options.guest_clock) wanted |= KVMPT_WANT_GUEST_CLOCK;
    const u64 online = online_cpus().size();
    kvmpt_settings settings = settings_for(wanted, counting_, clock_.of_records(), online);
    const u32 cpus = possible_cpu_count();
    // BPF cannot add a ring when a CPU comes, so each that could come has one from the start.
    if (!options.uses_module) share_rings(settings, online, cpus);
    if (!options.uses_module)
        area_ = bpf_.emplace(settings, cpus).map_area();
    else if (counting_)
        area_.emplace(settings, cpus, module_.emplace().open(settings));
    else
        module_.emplace().subscribe(settings.ring_slots, settings.options);
    for (u32 cpu = 0; counting_ && cpu < cpus; ++cpu)
        store(area_->cpu(cpu).is_left_out, !target_.has_cpu(cpu));
}

void LiveSource::read_batches(const std::function<void(const Batch&)>& take) {
    if (area_)
        area_->read(take);
    else
        module_->read(take);
}

void LiveSource::set_clock() {
    record_clock_ = clock_.of_records();
    translator_->set_clock(record_clock_);
    if (quick_) quick_->set_clock(record_clock_);
}

void LiveSource::prepare() {
    if (!counting_) sideband_.start_switches();
}

u64 LiveSource::start(EventListener& listener) {
    listener_ = &listener;
    translator_.emplace(listener, losses_, std::bind_front(&LiveSource::identify, this), Clock());
    if (counting_) {
        quick_.emplace(*area_, *counting_, listener, losses_, present());
        translator_->divert(std::bind_front(&QuickExits::take, &*quick_));
    }
    now_ = present();
    read_batches([&](const Batch& batch) { translator_->discard(batch); });
    if (counting_) find_stalled_vcpus();
    if (bpf_) misses_ = bpf_->misses();
    sweep_timer_.start(now_);
    return now_;
}

// An exit that ends after this has its entry in the rings.
void LiveSource::find_stalled_vcpus() try {
    if (read_line(kvm_isa() == isa_vmx ? "/sys/module/kvm_intel/refcnt"
                                       : "/sys/module/kvm_amd/refcnt") == "0")
        return;
    found_ = find_vcpus([&](u32 tid) {
        quick_->hear(tid);
        found_at_ = present();
    });
} catch (const Error& refusal) {
    notice("{}; a VM that is stalled already stays unseen", refusal.what());
}

void LiveSource::pass_on_found_vcpus() {
    if (found_.empty()) return;
    // A guest that waits for its disk may make no exit for long, and its I/O must be watched.
    for (const found_vcpu& vcpu : found_)
        if (target_.has_cpu(vcpu.cpu)) identify(vcpu.pid, token_of_found_vm);
    for (const found_vcpu& vcpu : kept_waiting(std::exchange(found_, {}))) {
        // One that has had an exit since is known by its records.
        if (!target_.has_cpu(vcpu.cpu) || translator_->pids_of_vcpu_threads().contains(vcpu.tid))
            continue;
        const bool has_age = has_known_age(vcpu) && clock_.of_tsc();
        const u64 since = has_age ? clock_.of_tsc()->to_time(vcpu.left_kvm) : found_at_;
        const Event first{.time = std::min(since, found_at_),
                          .vm = identify(vcpu.pid, token_of_found_vm),
                          .flags = kvm_isa() == isa_vmx ? flag_vmx : flag_svm};
        if (first.vm) listener_->on_events(events_of(vcpu, first));
    }
}

void LiveSource::on_switch(Event event) {
    if (target_.has_cpu(event.cpu)) return events_.push_back(event);
    if (event.kind != Kind::switch_in || !vmms_.contains(event.pid)) return;
    event.kind = Kind::left;
    events_.push_back(event);
}

void LiveSource::drain_sideband() {
    sideband_.drain([&](const Record& record, const Origin& origin) {
        if (record.type == PERF_RECORD_SWITCH_CPU_WIDE)
            on_switch(switch_event(record, origin));
        else
            changes_.emplace_back(draft(record), origin);
    });
    for (const CodeMapping& mapping : processes_.take_late_code())
        changes_.emplace_back(draft(mapping, PERF_RECORD_MISC_USER),
                              Origin{mapping.pid, mapping.pid, now_});
    std::ranges::stable_sort(changes_, {}, [](const auto& change) { return change.second.time; });
    for (const auto& [change, origin] : changes_) {
        const Record record{change.type, change.misc, change.body};
        if (record.type == PERF_RECORD_LOST) {
            losses_[Loss::sideband] += parse_lost(record.body);
            if (!quick_) events_.push_back(gap_event(origin));
        }
        if (record.type == PERF_RECORD_EXIT) events_.push_back(thread_end_event(record));
        if (record.type == PERF_RECORD_EXIT && quick_) quick_->note_end(events_.back().tid);
        processes_.apply(record, origin.time);
        listener_->on_sideband(record, origin);
    }
    changes_.clear();
    listener_->on_events(events_);
    events_.clear();
}

// The VMM may have ended by the time that its first exit is read.
std::string LiveSource::name_of(u32 pid, const ProcessTable::Process& process) const {
    const std::string command_line = command_line_of_(pid);
    return command_line.empty() ? process.vm_name : vm_name_in(command_line);
}

u32 LiveSource::identify(u32 pid, u32 token) {
    const ProcessTable::Process& process = processes_[pid];
    if (!process.is_placed) drain_sideband();  // its fork may still be in a ring
    if (!process.is_target) return 0;
    if (!token) return some_vm;

    Vmm& vmm = vmms_[pid];
    if (const auto serial = vmm.serials.find(token); serial != vmm.serials.end())
        return serial->second;
    const bool is_known = vmm.born == process.born && !vmm.serials.empty();
    if (is_known && token == token_of_found_vm) return vmm.serials.begin()->second;
    if (is_known && vmm.serials.contains(token_of_found_vm))
        return vmm.serials[token] = vmm.serials.extract(token_of_found_vm).mapped();
    drain_sideband();  // for its name and its mappings
    if (vmm.born != process.born) {
        vmm.born = process.born;
        vmm.first = vmm.serials.size();
    }
    const Vm vm{.serial = ++last_serial_,
                .pid = pid,
                .index = u32(vmm.serials.size() - vmm.first),
                .name = name_of(pid, process),
                .command = process.command,
                .path = process.program.path,
                .build_id = process.program.build_id};
    vmm.serials[token] = vm.serial;
    vms_[vm.serial] = vm;
    listener_->on_vm(vm);
    return vm.serial;
}

void LiveSource::forget_ended_processes() {
    for (const u32 pid : processes_.sweep())
        if (const auto vmm = vmms_.extract(pid))
            for (const auto& [token, serial] : vmm.mapped().serials)
                listener_->on_vm_gone(vms_.extract(serial).mapped());
}

bool LiveSource::saw_uevent() {
    const std::string count = read_line("/sys/kernel/uevent_seqnum");
    return std::exchange(uevents_, count) != count;
}

void LiveSource::follow_host() {
    if (!saw_uevent()) return;
    drain_sideband();
    const std::set<u32> fresh = sideband_.follow_hotplug();
    if (area_ && !fresh.empty()) area_->follow_hotplug();
    losses_[Loss::hotplug] += fresh.size();
    listener_->on_host_change(fresh);
}

void LiveSource::count_misses() {
    const u64 misses = bpf_ ? bpf_->misses() : 0;
    losses_[Loss::records] += misses - std::exchange(misses_, misses);
}

void LiveSource::read_records() {
    drain_sideband();
    read_batches([&](const Batch& batch) {
        translator_->translate(batch, quick_ || target_.has_cpu(batch.cpu));
    });
    translator_->end_dump();
    if (quick_) quick_->pass_on();
}

u64 LiveSource::poll() {
    set_clock();
    now_ = present();
    if (quick_) {
        drain_sideband();
        quick_->scan(now_);
    }
    read_records();
    pass_on_found_vcpus();
    if (sweep_timer_.fire(now_)) {
        report_counts();  // while their VMs are known
        forget_ended_processes();
    }
    if (host_timer_.fire(now_)) follow_host();
    if (miss_timer_.fire(now_)) count_misses();
    return now_;
}

void LiveSource::report_counts() {
    if (quick_) listener_->on_counts(quick_->take_counts());
}

void LiveSource::stop() {
    drain_sideband();
    translator_->end_dump();
    // In this order, no exit is both counted and sent.
    report_counts();
    if (quick_) quick_->flush_open_exits(now_);
    count_misses();
    follow_host();
}

std::vector<ContextSwitch> LiveSource::switches(u32 cpu, Interval when, u64 most) const {
    if (!counting_) return {};
    return area_->switches(record_clock_, cpu, when, most);
}

u64 LiveSource::exits() const { return quick_ ? quick_->exits() : translator_->exits(); }

const std::map<u32, u32>& LiveSource::vcpu_threads() {
    std::map<u32, u32>& pids = translator_->pids_of_vcpu_threads();
    std::erase_if(pids, [](const auto& thread) {
        return sched_getscheduler(pid_t(thread.first)) < 0 && errno == ESRCH;
    });
    return pids;
}

bool LiveSource::is_runnable(u32 tid) const { return state_of_thread(tid) == 'R'; }

}  // namespace kvmpt
