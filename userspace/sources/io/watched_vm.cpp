// SPDX-License-Identifier: GPL-2.0
#include "sources/io/watched_vm.h"

#include "base/text.h"

namespace kvmpt {
namespace {

// A disk that hangs can have thousands, and the oldest say it all.
constexpr size_t most_requests_of_a_file = 4;

HostRequest request_from(const io_request& raw, const ClockMap& clock) {
    constexpr std::array operations{"read", "write", "flush"};
    const auto time = [&](u64 monotonic) {
        return monotonic ? clock.to_recording(monotonic) : forever;
    };
    HostRequest request{.when = {time(raw.begin), time(raw.end)},
                        .submitted = time(raw.submitted),
                        .tid = raw.tid,
                        .ends_in_vmm = raw.way == IO_BY_URING,
                        .operation = operations.at(raw.operation),
                        .fd = raw.fd};
    if (raw.held_from)
        request.held = {time(raw.held_from), time(raw.held_bios ? 0 : raw.held_until)};
    return request;
}

// In order. Of each file, the first that have ended, those that have failed, and the first that
// have not.
std::vector<io_request> oldest_requests(const std::multimap<u32, io_request>& by_pid, u32 pid) {
    std::vector<io_request> all, oldest;
    for (auto [next, end] = by_pid.equal_range(pid); next != end; ++next)
        all.push_back(next->second);
    std::ranges::sort(all, {},
                      [](const io_request& one) { return std::pair(one.begin, !one.end); });
    std::map<std::tuple<u32, bool, u8>, size_t> counts;
    for (const io_request& one : all) {
        const bool has_just_ended = !oldest.empty() && oldest.back().begin == one.begin && !one.end;
        if (!has_just_ended && ++counts[{one.fd, !one.end, one.error}] <= most_requests_of_a_file)
            oldest.push_back(one);
    }
    return oldest;
}

}  // namespace

// Proxmox calls it "kvm".
bool is_qemu(const Vm& vm) {
    return contains(vm.command, "qemu") || contains(vm.path, "qemu") || vm.command == "kvm";
}

WatchedVm::WatchedVm(IoProbes& probes, const Vm& vm, const io_task& task)
    : probes_(probes),
      serial_(vm.serial),
      task_(task),
      files_(probes, task),
      devices_(probes, task, is_qemu(vm), files_),
      threads_(is_qemu(vm)) {}

void WatchedVm::set_vhost_kernel_threads(std::span<const io_task> of_all_vms) {
    vhost_kernel_threads_.clear();
    std::ranges::copy_if(of_all_vms, std::back_inserter(vhost_kernel_threads_),
                         [&](const io_task& worker) { return worker.mm == task_.mm; });
}

std::vector<io_thread> WatchedVm::read_threads() {
    std::vector<io_thread> threads;
    std::ranges::copy(probes_.threads_of(task_), std::back_inserter(threads));
    if (threads.empty()) return {};
    for (const io_task& worker : vhost_kernel_threads_)
        std::ranges::copy(probes_.threads_of(worker), std::back_inserter(threads));
    return threads;
}

void WatchedVm::add_requests(IoSample& sample, const Host& host,
                             std::span<const io_thread> threads) {
    for (const io_request& raw : oldest_requests(host.requests, task_.pid)) {
        if (raw.end && raw.error) {
            const std::string file = files_.name_of(raw.fd);
            if (!file.empty())
                sample.failures.push_back({host.clock.to_recording(raw.end), file, raw.error});
            if (raw.end - raw.begin < host.period) continue;
        }
        // A vCPU that waits in one itself has a slow exit.
        if (raw.way == IO_BY_THREAD && host.vcpu_threads.contains(raw.tid)) continue;
        const auto thread = std::ranges::find(threads, raw.tid, &io_thread::tid);
        const bool has_left_call = thread == threads.end() ||
                                   (thread->state == IO_ASLEEP && !threads_.operation_of(*thread));
        if (raw.way == IO_BY_THREAD && !raw.end && has_left_call) {
            probes_.drop_call_of(task_.pid, raw.tid, raw.begin);
            continue;
        }
        HostRequest request = request_from(raw, host.clock);
        if (files_.describe(request, raw.held_disk)) sample.requests.push_back(std::move(request));
    }
}

// Those that no probe follows, or that began before the recorder did, show as a long sleep.
void WatchedVm::add_unfollowed_calls(IoSample& sample, const Host& host,
                                     std::span<const io_thread> threads) {
    const auto earlier = std::exchange(sleeps_, {});
    for (const io_thread& thread : threads) {
        const char* operation = threads_.operation_of(thread);
        const bool is_asleep = thread.state == IO_ASLEEP || thread.state == IO_ASLEEP_HARD;
        if (!operation || !is_asleep) continue;
        const std::pair sleep(thread.tid, thread.switches);
        const u64 since = sleeps_[sleep] = earlier.contains(sleep) ? earlier.at(sleep) : host.now;
        // By then, one that is followed is listed too.
        if (since + host.period >= host.now) continue;
        const auto [first, end] = host.requests.equal_range(task_.pid);
        if (std::any_of(first, end, [&](auto& one) { return one.second.tid == thread.tid; }))
            continue;
        HostRequest request{.when = {host.clock.to_recording(since), forever},
                            .tid = thread.tid,
                            .operation = operation,
                            .fd = u32(thread.fd)};
        if (files_.describe(request, 0)) sample.requests.push_back(std::move(request));
    }
}

IoSample WatchedVm::sample(const Host& host, bool is_suspect) {
    IoSample sample{.time = host.clock.to_recording(host.now), .vm = serial_, .pid = task_.pid};
    std::vector<io_thread> threads = read_threads();
    sample.has_ended = threads.empty();
    if (sample.has_ended) return sample;

    std::erase_if(threads,
                  [&](const io_thread& one) { return host.vcpu_threads.contains(one.tid); });
    sample.threads = threads_.take(threads);
    add_requests(sample, host, threads);
    add_unfollowed_calls(sample, host, threads);
    sample.has_details = is_suspect || !sample.requests.empty();
    const bool loops_are_idle = std::ranges::none_of(sample.threads, [](const IoThread& one) {
        return one.role == IoThread::Role::event_loop && one.state != IoThread::State::idle;
    });
    has_new_devices_ |= devices_.watch_for_changes(host.now, loops_are_idle);
    devices_.add_to(sample, host.now, loops_are_idle);
    for (IoThread& thread : sample.threads)
        if (thread.role == IoThread::Role::vhost) devices_.name_worker(thread, host.vhost);

    for (const auto& [fd, last_end] : probes_.last_ends(task_.pid)) {
        if (devices_.is_behind_queues(fd)) continue;
        devices_.note_file(fd);
        if (last_end)
            sample.last_completion =
                std::max(sample.last_completion, host.clock.to_recording(last_end));
    }
    return sample;
}

}  // namespace kvmpt
