// SPDX-License-Identifier: GPL-2.0
// QEMU's virtio devices, in its heap. Distributions strip QEMU, so all that is known of its structs
// is the offsets that releases have in common. The others are searched for, and what is found must
// point back.
#pragma once

#include "sources/io/bpf/records.h"
#include "sources/io/qemu/heap.h"

namespace kvmpt::qemu {

struct Device {
    enum class Kind : u8 { other, disk, scsi, nic };

    u64 address = 0, queues = 0;
    Kind kind{};
    std::string type;  // like "virtio-blk"
    std::string id;    // empty if its user gave it none
    size_t queue_count = 0;
    std::string backend;  // of a NIC: its tap's name if QEMU was given that, or else its -netdev
    bool is_served_elsewhere = false;  // by vhost-user or vDPA

    // A receive, event or control queue rightly waits for ever.
    [[nodiscard]] bool is_awaited(const qemu_queue& queue) const;
    // Empty if it has been unplugged, or is in swap.
    [[nodiscard]] std::vector<qemu_queue> read_queues(const Heap& heap) const;
};

// Nothing unless `queues` is a device's array of them.
std::optional<Device> device_of(const Heap& heap, u64 queues);
// The disks behind a SCSI controller, or else the device itself.
std::vector<u64> units_of(const Heap& heap, const Device& device);
// These two are of any device.
std::string id_of(const Heap& heap, u64 device);
std::string type_of(const Heap& heap, u64 device);
// Empty unless it has only the letters that QEMU allows in an id.
std::string name_at(const Heap& heap, u64 address);

}  // namespace kvmpt::qemu
