// SPDX-License-Identifier: GPL-2.0
#include "sources/io/vm_devices.h"

#include <fmt/format.h>

namespace kvmpt {
namespace {

using DeviceKind = qemu::Device::Kind;

bool has_disks(const qemu::Device& device) {
    return device.kind == DeviceKind::disk || device.kind == DeviceKind::scsi;
}

std::string labelled(const std::string& type, const std::string& id, const std::string& other_id) {
    const std::string& name = id.empty() ? other_id : id;
    return name.empty() ? type : type + " " + name;
}

}  // namespace

VmDevices::VmDevices(IoProbes& probes, const io_task& vm, bool is_qemu, VmmFiles& files)
    : probes_(probes),
      vm_(vm),
      is_qemu_(is_qemu),
      files_(files),
      heap_(std::bind_front(&VmDevices::read_heap, this)) {}

// A stale pointer can lead anywhere.
bool VmDevices::read_heap(u64 address, std::span<u8> into) {
    return qemu::is_within(outside_guest_, address, into.size()) &&
           probes_.read(vm_, address, into);
}

void VmDevices::read_memory_slots() {
    std::vector<Interval> gaps = qemu::outside_guest(probes_.memory_slots_of(vm_));
    if (!gaps.empty()) outside_guest_ = std::move(gaps);
}

void VmDevices::match_kicks(Virtio& virtio) {
    virtio.kicks.clear();
    for (const qemu_queue& queue : virtio.device.read_queues(heap_)) {
        const auto kick = queue.has_kick ? probes_.describe(vm_, queue.kick[0]) : std::nullopt;
        virtio.kicks.push_back(kick ? kick->object : 0);
        virtio.has_had_kicks |= kick.has_value();
    }
}

std::set<u64> VmDevices::read_kicks() {
    std::set<u64> all, pending;
    for (const auto& [eventfd, count] : probes_.kicks_of(vm_)) {
        all.insert(eventfd);
        if (count) pending.insert(eventfd);
    }
    // QEMU makes its eventfds anew after a pause, and one can get the address that another had.
    if (std::exchange(pending_kicks_, pending) != pending)
        for (Virtio& virtio : virtio_) match_kicks(virtio);
    return all;
}

bool VmDevices::watch_for_changes(u64 now, bool loops_are_idle) {
    if (!kick_timer_.fire(now)) return false;
    const std::set<u64> kicks = read_kicks();
    std::erase_if(unread_kicks_, [&](u64 eventfd) { return !pending_kicks_.contains(eventfd); });
    // Of a new one, it is not known that anybody reads it.
    for (const u64 eventfd : pending_kicks_)
        if (loops_are_idle || !kicks_.contains(eventfd)) unread_kicks_.insert(eventfd);
    const bool have_changed = std::exchange(kicks_, kicks) != kicks;
    if (have_changed) vhost_workers_.reset();
    // A device that has no ioeventfd is plugged in without a sign.
    const bool is_due = !has_searched_ || kicks_ != kicks_at_search_ || search_timer_.is_due(now);
    if (is_qemu_ && is_due && !search_) {
        search_.emplace(probes_, vm_);
        kicks_at_search_ = kicks_;
    }
    return have_changed;
}

void VmDevices::add(const qemu::Device& device) {
    Virtio virtio{device};
    virtio.known = {labelled(device.type, device.id, ""), device.kind == DeviceKind::nic};
    virtio.known.backend = device.backend;
    match_kicks(virtio);
    virtio_.push_back(std::move(virtio));
}

void VmDevices::search(u64 now) {
    if (!search_ || !search_->step()) return;
    read_memory_slots();
    const std::vector<Virtio> earlier = std::exchange(virtio_, {});
    for (const u64 queues : search_->found()) {
        const std::optional<qemu::Device> device = qemu::device_of(heap_, queues);
        if (!device) continue;
        add(*device);
        virtio_.back().has_had_kicks |= std::ranges::any_of(earlier, [&](const Virtio& one) {
            return one.has_had_kicks && one.device.queues == queues;
        });
    }
    search_.reset();
    search_timer_.start(now);
    has_searched_ = true;
    vhost_workers_.reset();
    read_disks(now);
    has_all_queues_ = check_search();
}

// KVM's own list of kicks is the witness for what the search has found.
bool VmDevices::check_search() {
    // A kick that has come or gone meanwhile is none, and leads to another search.
    if (read_kicks() != kicks_at_search_) return has_all_queues_;
    std::set<u64> unclaimed = kicks_at_search_;
    for (const Virtio& virtio : virtio_) {
        for (const u64 kick : virtio.kicks) unclaimed.erase(kick);
        if (virtio.device.kind == DeviceKind::disk && virtio.known.disks.empty()) return false;
    }
    return unclaimed.empty();
}

VirtualDisk VmDevices::disk_from(const qemu::Drive& drive, std::string name) {
    VirtualDisk disk{.name = std::move(name), .is_throttled = drive.is_throttled};
    for (const qemu::Leaf& leaf : drive.leaves) {
        if (leaf.server.empty() && leaf.fd)
            disk.files.push_back({*leaf.fd, files_.name_of(*leaf.fd), leaf.is_copy});
        if (leaf.has_requests) disk.files.back().request = files_.wait_for(*leaf.fd);
        if (&leaf == drive.leaves.data()) disk.server = leaf.server;
        if (!leaf.may_await_reply || disk.reply) continue;
        disk.reply = leaf.fd ? files_.reply_on(*leaf.fd, leaf.server)
                             : IoWait{IoWait::On::server, leaf.server};
    }
    return disk;
}

// A backup or a snapshot changes what a disk is made of, at any time.
void VmDevices::read_disks(u64 now) {
    disk_timer_.start(now);
    if (virtio_.empty() && !drives_) return;
    read_memory_slots();
    std::map<u64, Virtio*> owners;  // by unit
    for (Virtio& virtio : virtio_) {
        if (!has_disks(virtio.device)) continue;
        for (const u64 unit : units_of(heap_, virtio.device)) {
            owners[unit] = &virtio;
            if (!drives_) drives_ = qemu::Drives::find(heap_, unit);
        }
    }
    const auto drives = drives_ ? drives_->read(heap_, now) : std::nullopt;
    if (!drives) return;
    has_all_disks_ = true;
    others_.clear();
    files_behind_queues_.clear();
    for (Virtio& virtio : virtio_) virtio.known.disks.clear();
    for (const qemu::Drive& drive : *drives) {
        Virtio* const owner = owners[drive.device];
        const bool is_itself = owner && owner->device.address == drive.device;
        const VirtualDisk disk =
            disk_from(drive, is_itself ? labelled(owner->device.type, owner->device.id, drive.name)
                                       : labelled(qemu::type_of(heap_, drive.device),
                                                  qemu::id_of(heap_, drive.device), drive.name));
        VirtualDevice& device = owner ? owner->known : others_.emplace_back();
        if (is_itself || !owner) device.name = disk.name;
        device.disks.push_back(disk);
        for (const VirtualDisk::File& file : disk.files)
            if (owner) files_behind_queues_.insert(file.fd);
    }
}

bool VmDevices::is_kick_of_disk(u64 eventfd) const {
    return std::ranges::any_of(virtio_, [&](const Virtio& virtio) {
        return has_disks(virtio.device) && std::ranges::count(virtio.kicks, eventfd);
    });
}

// Only a busy event loop leaves a kick lying, or a QEMU that drains its disks.
std::set<u64> VmDevices::waiting_kicks(bool loops_are_idle) {
    const auto is_of_disk = std::bind_front(&VmDevices::is_kick_of_disk, this);
    if (loops_are_idle && std::ranges::none_of(unread_kicks_, is_of_disk)) return {};
    read_kicks();
    std::set<u64> waiting;
    for (const u64 eventfd : pending_kicks_) {
        if (!kicks_.contains(eventfd)) continue;
        const bool is_read = !unread_kicks_.contains(eventfd) && !vhost_kicks_.contains(eventfd);
        if (is_read || is_of_disk(eventfd)) waiting.insert(eventfd);
    }
    return waiting;
}

std::vector<QueueCounts> VmDevices::counts_of(const Virtio& virtio,
                                              const std::set<u64>& kicked) const {
    std::vector<QueueCounts> counts;
    for (const qemu_queue& queue : virtio.device.read_queues(heap_)) {
        if (!virtio.device.is_awaited(queue) || queue.index >= virtio.kicks.size()) continue;
        const u64 kick = virtio.kicks[queue.index];
        // QEMU takes the kicks away while its VM is paused, as it is after an I/O error.
        const bool is_paused = virtio.has_had_kicks && !queue.has_kick;
        counts.push_back({queue.finished, is_paused ? 0 : queue.in_use, kicked.contains(kick)});
    }
    return counts;
}

void VmDevices::add_to(IoSample& sample, u64 now, bool loops_are_idle) {
    if (sample.has_details && disk_timer_.is_due(now)) read_disks(now);
    const std::set<u64> kicked = waiting_kicks(loops_are_idle);
    sample.has_all_disks = has_all_disks_ && has_all_queues_;
    // QEMU's other kicks are those of receive queues and the like.
    sample.is_kicked = virtio_.empty() && !kicked.empty();
    for (const Virtio& virtio : virtio_) {
        const VirtualDevice& known = virtio.known;
        if (!known.is_nic && !has_disks(virtio.device)) continue;
        sample.devices.push_back({known.name, known.is_nic, counts_of(virtio, kicked)});
        if (!sample.has_details) continue;
        sample.devices.back().disks = known.disks;
        sample.devices.back().backend = known.backend;
    }
    if (sample.has_details) std::ranges::copy(others_, std::back_inserter(sample.devices));
}

void VmDevices::name_worker(IoThread& worker, VhostProbe& vhost) {
    if (!vhost.is_ready()) return;
    // A queue can get its worker after its kick, and a worker with no queue has no work.
    const bool is_stale = !vhost_workers_ || (!vhost_workers_->contains(worker.tid) &&
                                              worker.state != IoThread::State::idle);
    if (is_stale) read_vhost_workers(vhost);
    std::tie(worker.device, worker.backing) = find_or_empty(*vhost_workers_, worker.tid);
}

void VmDevices::read_vhost_workers(VhostProbe& vhost) {
    vhost_workers_.emplace();
    vhost_kicks_.clear();
    for (const u64 kick : kicks_) {
        const std::optional<io_vhost_queue> queue = vhost.queue_of(kick);
        if (!queue) continue;
        vhost_kicks_.insert(kick);
        auto& [device, interface] = (*vhost_workers_)[queue->worker];
        interface = queue->interface;
        for (const Virtio& virtio : virtio_)
            if (std::ranges::count(virtio.kicks, kick)) device = virtio.known.name;
    }
}

std::optional<DiskKey> VmDevices::disk_of(u32 fd, u64 now) {
    if (!is_behind_queues(fd) && disk_timer_.is_due(now)) read_disks(now);
    std::vector<VirtualDevice> devices = others_;
    for (const Virtio& virtio : virtio_) devices.push_back(virtio.known);
    for (const VirtualDevice& device : devices)
        for (const VirtualDisk& disk : device.disks)
            for (const VirtualDisk::File& file : disk.files)
                if (file.fd == fd) return DiskKey{0, disk.name, file.name};
    if (has_all_disks_) return {};
    std::string& name = other_files_[fd];
    if (std::string present = files_.name_of(fd); !present.empty()) name = std::move(present);
    if (name.empty()) return {};
    return DiskKey{0, "", name};
}

void VmDevices::note_file(u32 fd) {
    if (!has_all_disks_ && !other_files_.contains(fd)) other_files_[fd] = files_.name_of(fd);
}

std::string VmDevices::unseen() const {
    if (!has_all_queues_)
        return "some of its queues were not found in QEMU's memory, so what QEMU holds back or "
               "sends to a server is unseen";
    for (const Virtio& virtio : virtio_)
        if (virtio.device.is_served_elsewhere)
            return fmt::format("its {} is served by vhost-user or vDPA", virtio.known.name);
    return "";
}

}  // namespace kvmpt
