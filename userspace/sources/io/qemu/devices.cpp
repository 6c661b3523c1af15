// SPDX-License-Identifier: GPL-2.0
#include "sources/io/qemu/devices.h"

#include <map>

#include "base/text.h"

namespace kvmpt::qemu {
namespace {

static_assert(sizeof(qemu_queue) == 152);
constexpr size_t most_queues = 1024, most_units = 1024;

// Of Object and DeviceState, BusState, and BusChild.
constexpr u64 parent_offset = 32, id_offset = 40;
constexpr u64 owner_offset = 40, children_offset = 80;
constexpr u64 child_offset = 16, sibling_offset = 32;
// Of NetClientState.
constexpr u64 peer_offset = 32, model_offset = 48, netdev_offset = 56, description_offset = 64;
// More than VirtIODevice, and than VirtIOSCSI or VirtIONet up to its peers.
constexpr size_t device_size = 1 * kib, controller_size = 2 * kib;

Device::Kind kind_of(const std::string& type) {
    using enum Device::Kind;
    static const std::map<std::string, Device::Kind> kinds{
        {"virtio-blk-device", disk}, {"virtio-scsi-device", scsi}, {"virtio-net-device", nic}};
    return find_or_empty(kinds, type);
}

// A NIC's backend is a NetClientState, whose peer points back to it.
void add_backend(const Heap& heap, Device& nic) {
    for (const u64 client : heap.words(nic.address, controller_size)) {
        if (!is_pointer(client)) continue;
        if (heap.word(heap.word(client + peer_offset) + peer_offset) != client) continue;
        const std::string netdev = name_at(heap, heap.word(client + netdev_offset));
        if (netdev.empty()) continue;
        const std::string description = heap.text(client + description_offset);
        const std::vector<std::string_view> words = split(description, "=,");
        const bool names_tap = words.size() > 1 && words[0] == "ifname";
        nic.backend = names_tap ? std::string(words[1]) : "netdev " + netdev;
        nic.is_served_elsewhere = heap.text(heap.word(client + model_offset)).starts_with("vhost");
        return;
    }
}

}  // namespace

std::string name_at(const Heap& heap, u64 address) {
    std::string name = heap.text(address);
    const auto is_allowed = [](char one) { return isalnum(one) || strchr("-._", one); };
    return std::ranges::all_of(name, is_allowed) ? name : "";
}

std::string id_of(const Heap& heap, u64 device) {
    return name_at(heap, heap.word(device + id_offset));
}

// An object begins with its class, a class with its type, and a type with its name.
std::string type_of(const Heap& heap, u64 device) {
    return name_at(heap, heap.word(heap.word(heap.word(device))));
}

bool Device::is_awaited(const qemu_queue& queue) const {
    switch (kind) {
        case Kind::disk: return true;
        case Kind::scsi: return queue.index >= 2;
        case Kind::nic: return queue.index % 2;
        default: return false;
    }
}

std::vector<qemu_queue> Device::read_queues(const Heap& heap) const {
    std::vector<qemu_queue> all = heap.array<qemu_queue>(queues, queue_count);
    for (size_t i = 0; i < all.size(); ++i)
        if (all[i].device != address || all[i].index != i) return {};
    return all;
}

std::optional<Device> device_of(const Heap& heap, u64 queues) {
    const auto queue_at = [&](size_t index) {
        return heap.array<qemu_queue>(queues + index * sizeof(qemu_queue), 1)[0];
    };
    Device device{queue_at(0).device, queues};
    if (!std::ranges::count(heap.words(device.address, device_size), queues)) return {};
    device.type = type_of(heap, device.address);
    if (!device.type.starts_with("virtio-") && !device.type.starts_with("vhost-")) return {};
    device.kind = kind_of(device.type);
    device.type = device.type.substr(0, device.type.rfind("-device"));
    // The id is mostly that of the PCI device around it.
    device.id = id_of(heap, device.address);
    const u64 parent = heap.word(device.address + parent_offset);
    if (device.id.empty() && type_of(heap, parent).starts_with("virtio"))
        device.id = id_of(heap, parent);
    while (device.queue_count < most_queues && queue_at(device.queue_count).size)
        ++device.queue_count;
    device.is_served_elsewhere =
        device.type.starts_with("vhost-user") || device.type.starts_with("vhost-vdpa");
    if (device.kind == Device::Kind::nic) add_backend(heap, device);
    return device;
}

std::vector<u64> units_of(const Heap& heap, const Device& device) {
    if (device.kind != Device::Kind::scsi) return {device.address};
    std::vector<u64> units;
    const std::vector<u64> words = heap.words(device.address, controller_size);
    for (size_t i = 0; i < words.size(); ++i) {
        const u64 bus = device.address + i * sizeof(u64) - owner_offset;
        if (words[i] != device.address || type_of(heap, bus) != "SCSI") continue;
        for (u64 link = heap.word(bus + children_offset); link && units.size() < most_units;
             link = heap.word(link + sibling_offset))
            units.push_back(heap.word(link + child_offset));
    }
    return units;
}

}  // namespace kvmpt::qemu
