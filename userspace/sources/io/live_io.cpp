// SPDX-License-Identifier: GPL-2.0
#include "sources/io/live_io.h"

#include "base/error.h"
#include "base/units.h"

namespace kvmpt {
namespace {

// The next poll must not be late.
constexpr u64 longest_search_in_a_poll = 2 * millisecond;
constexpr u64 longest_sampling_in_a_poll = 10 * millisecond;

}  // namespace

LiveIo::LiveIo(IoProbes& probes, u64 threshold, LiveSource& exits, Losses& losses)
    : probes_(probes),
      period_(period_for(threshold)),
      exits_(exits),
      losses_(losses),
      sample_timer_(period_) {}

// Nothing tells whose a request is among the VMs of one process, so the first gets them all.
void LiveIo::add(const Vm& vm) try {
    const std::vector<io_task> tasks = probes_.vms_of(vm.pid);
    if (vm.index) unseen_.push_back({vm.serial, "it counts as that of its process's first VM"});
    if (tasks.empty() || vm.index) return;
    // An earlier VM of that process, or of its number, may have left requests and counts.
    if (const auto earlier = vms_.find(vm.pid); earlier != vms_.end()) {
        replaced_.push_back({.vm = earlier->second.serial(), .pid = vm.pid, .has_ended = true});
        remove(vm.pid);
    }
    vms_.try_emplace(vm.pid, probes_, vm, tasks.front());
    probes_.watch(vm.pid);
    turns_.add(vm.pid);
} catch (const Error& refusal) {
    unseen_.push_back({vm.serial, refusal.what()});
}

void LiveIo::do_chores(u64 now) {
    const auto [offset, error] = offset_from_monotonic([&] { return exits_.present(); });
    clock_.correct(now + offset, offset, error);
    losses_[Loss::records] += probes_.take_losses();
    bool have_changed = false;
    for (auto& [pid, vm] : vms_) have_changed |= vm.has_new_devices();
    if (!have_changed) return;
    const std::vector<io_task> workers = probes_.vhost_kernel_threads();
    for (auto& [pid, vm] : vms_) vm.set_vhost_kernel_threads(workers);
}

bool LiveIo::search() {
    const u64 now = monotonic_now();
    for (auto& [pid, vm] : vms_) {
        VmDevices& devices = vm.devices();
        while (devices.is_searching()) {
            if (monotonic_now() > now + longest_search_in_a_poll) return false;
            devices.search(now);
            if (!devices.is_searching() && !devices.unseen().empty())
                unseen_.push_back({vm.serial(), devices.unseen()});
        }
    }
    return true;
}

void LiveIo::remove(u32 pid) {
    count();
    probes_.forget(pid);
    turns_.remove(pid);
    requests_.erase(pid);
    vms_.erase(pid);
}

// Those that have ended are kept until their VM's turn.
void LiveIo::read_requests(u64 now) {
    std::erase_if(requests_, [](const auto& one) { return !one.second.end; });
    requests_.merge(probes_.requests_begun_before(now - period_));
    std::erase_if(requests_, [&](const auto& one) { return !vms_.contains(one.first); });
    for (const auto& [pid, request] : requests_) turns_.ask_for(pid);
}

std::vector<IoSample> LiveIo::sample(const std::set<u32>& suspects) {
    if (vms_.empty() || !replaced_.empty()) return std::exchange(replaced_, {});
    if (has_searches_) has_searches_ = !search();
    const u64 now = monotonic_now();
    if (chore_timer_.fire(now)) do_chores(now);
    if (now < rests_until_) return {};
    if (sample_timer_.fire(now)) turns_.begin_period();
    if (!suspects.empty() && suspect_timer_.fire(now))
        for (const auto& [pid, vm] : vms_)
            if (suspects.contains(vm.serial())) turns_.ask_for(pid);
    if (turns_.is_empty()) return {};

    read_requests(now);
    WatchedVm::Host host{now, period_, clock_, vhost_, exits_.vcpu_threads_seen(), requests_};
    std::vector<IoSample> samples;
    while (!turns_.is_empty() && host.now < now + longest_sampling_in_a_poll) {
        const u32 pid = turns_.take();
        WatchedVm& vm = vms_.at(pid);
        // The recorder can lose its CPU at any point, so each has a time of its own.
        host.now = monotonic_now();
        samples.push_back(vm.sample(host, suspects.contains(vm.serial())));
        has_searches_ |= vm.devices().is_searching();
        requests_.erase(pid);
        if (samples.back().has_ended) remove(pid);
    }
    // When storage fails, every VM is a suspect, and the recorder has much else to do.
    if (!turns_.is_empty()) rests_until_ = monotonic_now() + 2 * longest_sampling_in_a_poll;
    return samples;
}

void LiveIo::count() {
    const u64 now = monotonic_now();
    for (const auto& [pid, fd, latency] : probes_.take_counts()) {
        const auto vm = vms_.find(pid);
        if (vm == vms_.end()) continue;
        std::optional<DiskKey> key = vm->second.devices().disk_of(fd, now);
        if (!key) continue;
        key->vm = vm->second.serial();
        counts_[*key].latency.add(latency);
    }
}

DiskRows LiveIo::take_counts() {
    count();
    return std::exchange(counts_, {});
}

}  // namespace kvmpt
