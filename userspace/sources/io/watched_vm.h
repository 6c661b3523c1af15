// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "sources/io/io_source.h"
#include "sources/io/io_threads.h"
#include "sources/io/vm_devices.h"
#include "sources/kernel/clock_map.h"

namespace kvmpt {

bool is_qemu(const Vm& vm);

// Takes the samples of one VM.
class WatchedVm {
public:
    // What is read once for all VMs. Its times are CLOCK_MONOTONIC.
    struct Host {
        u64 now = 0, period = 0;
        const ClockMap& clock;
        VhostProbe& vhost;
        const std::map<u32, u32>& vcpu_threads;
        const std::multimap<u32, io_request>& requests;
    };

    WatchedVm(IoProbes& probes, const Vm& vm, const io_task& task);
    WatchedVm(const WatchedVm&) = delete;

    IoSample sample(const Host& host, bool is_suspect);
    // Returns whether they may have changed since the last call.
    bool has_new_devices() { return std::exchange(has_new_devices_, false); }
    void set_vhost_kernel_threads(std::span<const io_task> of_all_vms);

    [[nodiscard]] u32 serial() const { return serial_; }
    VmDevices& devices() { return devices_; }

private:
    // None once it has ended.
    std::vector<io_thread> read_threads();
    void add_requests(IoSample& sample, const Host& host, std::span<const io_thread> threads);
    void add_unfollowed_calls(IoSample& sample, const Host& host,
                              std::span<const io_thread> threads);

    IoProbes& probes_;
    u32 serial_;
    io_task task_;
    VmmFiles files_;
    VmDevices devices_;
    IoThreads threads_;
    std::vector<io_task> vhost_kernel_threads_;
    std::map<std::pair<u32, u32>, u64> sleeps_;  // by tid and count of switches: when first seen
    bool has_new_devices_ = false;
};

}  // namespace kvmpt
