// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "base/periodic.h"
#include "sources/io/qemu/devices.h"
#include "sources/io/qemu/drives.h"
#include "sources/io/qemu/search.h"
#include "sources/io/vhost_probe.h"
#include "sources/io/vmm_files.h"

namespace kvmpt {

// A VM's devices: their kicks under any VMM, and under QEMU their queues and disks.
// Its times are CLOCK_MONOTONIC.
class VmDevices {
public:
    VmDevices(IoProbes& probes, const io_task& vm, bool is_qemu, VmmFiles& files);
    VmDevices(const VmDevices&) = delete;

    // Returns whether they may have changed, as when one is plugged in.
    bool watch_for_changes(u64 now, bool loops_are_idle);
    [[nodiscard]] bool is_searching() const { return search_.has_value(); }
    // Does a part of that.
    void search(u64 now);

    // Adds `devices`, `has_all_disks` and `is_kicked`.
    void add_to(IoSample& sample, u64 now, bool loops_are_idle);
    // Adds the device of a vhost worker, and what backs that.
    void name_worker(IoThread& worker, VhostProbe& vhost);
    // Nothing if it is known to be no disk's.
    std::optional<DiskKey> disk_of(u32 fd, u64 now);
    // So that disk_of() knows it even after the VMM's end.
    void note_file(u32 fd);
    [[nodiscard]] bool is_behind_queues(u32 fd) const { return files_behind_queues_.contains(fd); }
    // Why some of its requests would not be seen; empty if all would.
    [[nodiscard]] std::string unseen() const;

private:
    struct Virtio {
        qemu::Device device;
        std::vector<u64> kicks;  // the eventfd of each queue, or 0
        VirtualDevice known;     // without its queues
        bool has_had_kicks = false;
    };

    bool read_heap(u64 address, std::span<u8> into);
    void read_memory_slots();
    void match_kicks(Virtio& virtio);
    // Returns them all, and notes those that are pending.
    std::set<u64> read_kicks();
    void add(const qemu::Device& device);
    bool check_search();
    void read_disks(u64 now);
    VirtualDisk disk_from(const qemu::Drive& drive, std::string name);
    void read_vhost_workers(VhostProbe& vhost);
    [[nodiscard]] bool is_kick_of_disk(u64 eventfd) const;
    std::set<u64> waiting_kicks(bool loops_are_idle);
    std::vector<QueueCounts> counts_of(const Virtio& virtio, const std::set<u64>& kicked) const;

    IoProbes& probes_;
    io_task vm_;
    bool is_qemu_;
    VmmFiles& files_;
    std::vector<Interval> outside_guest_;
    qemu::Heap heap_;
    std::optional<qemu::Search> search_;
    std::vector<Virtio> virtio_;
    std::vector<VirtualDevice> others_;  // the disks that have no queues
    std::optional<qemu::Drives> drives_;
    bool has_all_disks_ = false, has_searched_ = false;
    bool has_all_queues_ = true;  // as far as the last search could be checked
    std::set<u32> files_behind_queues_;
    std::map<u32, std::string> other_files_;  // by descriptor
    std::set<u64> kicks_, kicks_at_search_, pending_kicks_;
    // The counts of these say nothing. vhost, for one, never reads its own.
    std::set<u64> unread_kicks_, vhost_kicks_;
    std::optional<std::map<u32, std::pair<std::string, std::string>>> vhost_workers_;  // by tid
    Periodic kick_timer_{1 * second}, disk_timer_{20 * millisecond};
    Periodic search_timer_{600 * second};
};

}  // namespace kvmpt
