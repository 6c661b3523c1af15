// SPDX-License-Identifier: GPL-2.0
#include "detect/io/waiting_requests.h"

namespace kvmpt {
namespace {

using On = IoWait::On;
using ThreadRole = IoThread::Role;

// Devices without an id can have the same name.
std::string key_of(const VirtualDevice& device, const IoSample& sample) {
    const auto earlier = std::count_if(sample.devices.data(), &device, [&](const auto& other) {
        return other.name == device.name;
    });
    return device.name + std::string(earlier, '\'');
}

IoWait wait_for(const IoThread& thread) { return {On::thread, "", thread.pid, thread.tid}; }

bool has_disks_without_queues(const IoSample& sample) {
    return !sample.has_all_disks ||
           std::ranges::any_of(sample.devices, [](auto& one) { return one.queues.empty(); });
}

// Those that may owe a reply. The queue of a SCSI controller does not tell whose it is.
std::string servers_of(const VirtualDevice& device) {
    std::string names;
    for (const VirtualDisk& disk : device.disks)
        if (disk.reply) names += (names.empty() ? "" : " or ") + disk.reply->name;
    return names;
}

// Null if none fits, or if several do.
const VirtualDisk* only_disk(const VirtualDevice& device, const auto& fits) {
    const bool is_one = std::ranges::count_if(device.disks, fits) == 1;
    return is_one ? &*std::ranges::find_if(device.disks, fits) : nullptr;
}

}  // namespace

void WaitingRequests::update_threads(const IoSample& sample) {
    using enum IoThread::State;
    const std::map<u32, Thread> earlier = std::exchange(threads_, {});
    for (const IoThread& now : sample.threads) {
        if (now.state == idle) continue;
        const Thread& last = find_or_empty(earlier, now.tid);
        const u64 stuck_since = last.now.switches == now.switches ? last.stuck_since : forever;
        threads_[now.tid] = {now, std::min(last.busy_since, sample.time),
                             now.state == running ? forever : std::min(stuck_since, sample.time)};
    }
    kicked_since_ = sample.is_kicked ? std::min(kicked_since_, sample.time) : forever;
}

void WaitingRequests::update_devices(const IoSample& sample) {
    std::map<std::string, Device> earlier = std::exchange(devices_, {});
    for (const VirtualDevice& now : sample.devices) {
        const std::string key = key_of(now, sample);
        Device& device = devices_[key] = std::move(earlier[key]);
        const bool is_new = device.queues.size() != now.queues.size();
        device.queues.resize(now.queues.size());
        u64 finished = 0;
        for (size_t i = 0; i < now.queues.size(); ++i) {
            device.queues[i].add(now.queues[i], sample.time, 5 * period_);
            finished += now.queues[i].finished;
        }
        if (std::exchange(device.finished, finished) != finished && !is_new)
            device.moved_at = sample.time;
        if (!now.queues.empty() && std::ranges::none_of(now.queues, &QueueCounts::in_use))
            device.empty_at = sample.time;
        if (is_new) device.first_seen = sample.time;
    }
}

WaitingRequests::Place WaitingRequests::place_of(const HostRequest& request,
                                                 const IoSample& sample) {
    for (const VirtualDevice& device : sample.devices)
        for (const VirtualDisk& disk : device.disks)
            for (const VirtualDisk::File& file : disk.files)
                if (file.fd == request.fd) return {&device, &disk, file.is_copy};
    return {};
}

// A backup or a mirror has requests of its own. A guest's would be in use on a queue all along.
bool WaitingRequests::is_awaited(const HostRequest& request, const IoSample& sample) const {
    const Place place = place_of(request, sample);
    if (!place.device) return !sample.has_all_disks;
    if (place.device->queues.empty()) return true;
    const u64 empty_at = find_or_empty(devices_, key_of(*place.device, sample)).empty_at;
    return !place.is_copy && empty_at <= request.when.begin;
}

// A thread that stood still while a device made progress does not serve that device.
std::optional<IoWait> WaitingRequests::stuck_server_of(u64 moved_at, u64 now) const {
    const Thread* best = nullptr;
    for (const auto& [tid, thread] : threads_) {
        if (thread.now.role == ThreadRole::vhost || thread.stuck_since >= now) continue;
        if (moved_at > thread.stuck_since) continue;
        const auto rank = [](const Thread& one) {
            return std::pair(one.now.role, one.stuck_since);
        };
        if (!best || rank(thread) < rank(*best)) best = &thread;
    }
    return best ? std::optional(wait_for(best->now)) : std::nullopt;
}

std::optional<IoWait> WaitingRequests::busy_loop_since(u64 time, u64 moved_at) const {
    for (const auto& [tid, thread] : threads_)
        if (thread.now.role == ThreadRole::event_loop && thread.busy_since <= time &&
            moved_at <= thread.stuck_since)
            return wait_for(thread.now);
    return {};
}

// From its begin until now, or its end.
std::vector<IoWait> WaitingRequests::waits_of(const HostRequest& request,
                                              const IoSample& sample) const {
    std::vector<IoWait> waits;
    u64 reached = request.when.begin;
    const auto add_until = [&](u64 time, IoWait wait) {
        wait.when = {reached, std::min({time, request.when.end, sample.time})};
        if (!wait.when.length()) return;
        reached = wait.when.end;
        waits.push_back(std::move(wait));
    };
    const IoWait in_thread{On::thread, request.disk, sample.pid, request.tid};
    if (request.is_on_frozen_files)
        add_until(forever, {.on = On::frozen_files, .name = request.file, .fd = request.fd});
    if (request.held.length()) {
        add_until(request.held.begin, in_thread);
        add_until(request.held.end, {.on = On::io_limit, .name = request.limit, .fd = request.fd});
    }
    add_until(request.submitted, in_thread);
    const u64 stuck_since = find_or_empty(threads_, request.tid).stuck_since;
    add_until(request.ends_in_vmm && stuck_since < sample.time ? stuck_since : forever,
              IoWait::for_file(request.fd, request.file, request.disk));
    add_until(forever, in_thread);
    return waits;
}

WaitingRequest WaitingRequests::from_request(const HostRequest& request,
                                             const IoSample& sample) const {
    const Place place = place_of(request, sample);
    WaitingRequest found{.key = request.file,
                         .when = request.when,
                         .io = {"", request.file, request.operation, waits_of(request, sample)}};
    if (!place.device) return found;
    found.key = key_of(*place.device, sample);
    found.io.device = place.disk->name;
    found.io.backing = place.disk->backing();
    return found;
}

std::optional<WaitingRequest> WaitingRequests::from_queues(const VirtualDevice& device,
                                                           const IoSample& sample) const {
    const Device& known = devices_.at(key_of(device, sample));
    u64 in_use_since = forever, kicked_since = forever;
    for (const QueueAge& queue : known.queues) {
        in_use_since = std::min(in_use_since, queue.in_use_since());
        kicked_since = std::min(kicked_since, queue.kicked_since());
    }
    const u64 since = std::min(in_use_since, kicked_since);
    if (since == forever) return {};
    WaitingRequest found{
        key_of(device, sample), {since, forever}, device.is_nic, {device.name, device.backend}};
    found.may_be_older = since <= known.first_seen;
    // A request to the host is listed only once it is a period old.
    if (!sample.has_details || sample.time < since + 2 * period_) return found;

    const VirtualDisk* disk = only_disk(device, [](auto&) { return true; });
    const auto is_at = [&](IoWait wait, const VirtualDisk* of) {
        if (of) std::tie(found.io.device, found.io.backing) = std::pair(of->name, of->backing());
        wait.when = {since, sample.time};
        found.io.waits = {wait};
        return found;
    };
    const std::optional<IoWait> stuck = stuck_server_of(known.moved_at, sample.time);
    const std::optional<IoWait> busy = busy_loop_since(since + period_, known.moved_at);
    if (kicked_since < in_use_since && (stuck || busy)) return is_at(stuck ? *stuck : *busy, disk);
    // Such as a write that must first be copied to a backup's target.
    for (const HostRequest& request : sample.requests) {
        const Place place = place_of(request, sample);
        if (place.device != &device || request.when.end != forever) continue;
        const std::vector<IoWait> waits = waits_of(request, sample);
        if (!place.is_copy) found.io.operation = request.operation;
        if (!waits.empty()) return is_at(waits.back(), place.disk);
    }
    if (const auto throttled = std::ranges::find_if(device.disks, &VirtualDisk::is_throttled);
        throttled != device.disks.end())
        return is_at({On::throttle, throttled->name}, &*throttled);
    // A server on this host is known to owe its reply. Any other only may.
    for (const VirtualDisk& one : device.disks)
        if (one.reply && one.reply->tid) return is_at(*one.reply, &one);
    if (stuck || busy) return is_at(stuck ? *stuck : *busy, disk);
    // Such as one that began before the recorder did.
    for (const VirtualDisk& one : device.disks)
        for (const VirtualDisk::File& file : one.files)
            if (file.request) return is_at(found.may_be_older ? *file.request : IoWait(), &one);
    const VirtualDisk* served = only_disk(device, [](auto& one) { return one.reply.has_value(); });
    if (const std::string servers = servers_of(device); !servers.empty())
        return is_at(served ? *served->reply : IoWait{On::server, servers}, served);
    const bool knows_its_places = device.is_nic || !device.disks.empty();
    return is_at({knows_its_places ? On::vmm : On::unseen}, disk);
}

// A worker is woken only for work. An event loop has timers too, so something must wait for it.
void WaitingRequests::add_from_threads(const IoSample& sample,
                                       std::vector<WaitingRequest>& found) const {
    const bool has_other_evidence = std::ranges::any_of(
        found, [&](const WaitingRequest& one) { return one.when.begin + period_ < sample.time; });
    const bool needs_threads =
        has_disks_without_queues(sample) && sample.requests.empty() && !has_other_evidence;
    for (const auto& [tid, thread] : threads_) {
        const auto [now, busy_since, stuck_since] = thread;
        if (stuck_since == forever || now.state == IoThread::State::stopped) continue;
        const bool is_vhost = now.role == ThreadRole::vhost;
        // One that sleeps may well have taken its result.
        const bool has_result = now.state == IoThread::State::ready &&
                                sample.last_completion + period_ >= stuck_since &&
                                sample.last_completion <= stuck_since + period_;
        u64 since = stuck_since;
        if (now.role == ThreadRole::event_loop && !has_result)
            since = std::max(since, kicked_since_);
        if (since == forever || now.role == ThreadRole::fresh || !(is_vhost || needs_threads))
            continue;
        IoWait wait = wait_for(now);
        wait.when = {since, sample.time};
        found.push_back({is_vhost ? "vhost " + now.backing : "threads",
                         {since, forever},
                         is_vhost,
                         {now.device, now.backing, "", {wait}}});
    }
}

std::vector<WaitingRequest> WaitingRequests::take(const IoSample& sample) {
    update_threads(sample);
    // The queues were read after these requests, so one that has ended is judged by their past.
    std::vector<WaitingRequest> ended, waiting;
    for (const HostRequest& request : sample.requests)
        if (request.when.end != forever && is_awaited(request, sample))
            ended.push_back(from_request(request, sample));
    update_devices(sample);
    for (const HostRequest& request : sample.requests)
        if (request.when.end == forever && is_awaited(request, sample))
            waiting.push_back(from_request(request, sample));
    for (const VirtualDevice& device : sample.devices)
        if (auto found = from_queues(device, sample)) waiting.push_back(std::move(*found));
    add_from_threads(sample, waiting);

    std::ranges::stable_sort(waiting, {}, [](const WaitingRequest& one) { return one.when.begin; });
    const auto first_waiting = std::ssize(ended);
    for (WaitingRequest& one : waiting)
        if (!std::ranges::count(ended.begin() + first_waiting, ended.end(), one.key,
                                &WaitingRequest::key))
            ended.push_back(std::move(one));
    return ended;
}

}  // namespace kvmpt
