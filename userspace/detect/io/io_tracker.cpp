// SPDX-License-Identifier: GPL-2.0
#include "detect/io/io_tracker.h"

namespace kvmpt {
namespace {

// A stall's id has a thread's, and a device gets one that no thread can have.
constexpr u32 first_device_id = 5'000'000;
constexpr size_t most_waits = 256;
// A queue that is found later than this is a new one.
constexpr u64 longest_search = 10 * second;

// Time that no sample could explain goes to the next wait.
void add_wait(Stall& stall, IoWait wait) {
    std::vector<IoWait>& waits = stall.io()->waits;
    wait.when.begin = waits.empty() ? stall.begin : waits.back().when.end;
    if (!wait.when.length()) return;
    const auto place = [](const IoWait& one) {
        return std::tie(one.on, one.name, one.tid, one.fd);
    };
    if (waits.size() >= most_waits) wait = {.when = wait.when};
    if (!waits.empty() && place(waits.back()) == place(wait))
        waits.back().when.end = wait.when.end;
    else
        waits.push_back(std::move(wait));
}

// With a last wait for what no sample has explained yet.
Stall completed(Stall stall) {
    add_wait(stall, {.when = {0, stall.end}});
    stall.split[Phase::blocked] = stall.end - stall.begin;
    return stall;
}

}  // namespace

void IoTracker::close(Device& device, Stall::Ending ending) {
    std::optional<Stall> stall = std::exchange(device.open, {});
    if (!stall || stall->latency() <= threshold_) return;
    device.free_since = stall->end;
    stall->ending = ending;
    on_stall_(completed(std::move(*stall)));
}

void IoTracker::extend(Machine& machine, const WaitingRequest& request, const IoSample& sample) {
    Device& device = machine.devices[request.key];
    const bool has_ended = request.when.end != forever;
    if (device.open) {
        // The kinds of evidence can date one request up to a period apart. Until one of them alone
        // is over the threshold, they may just as well be two.
        const u64 slack = device.open->latency() > threshold_ ? period_ : 0;
        const bool is_another = request.when.begin > device.open->begin + slack;
        if (is_another && has_ended && !device.has_ended) return;
        if (is_another) close(device, Stall::Ending::entry);
    }
    if (!device.open) {
        if (!device.id) device.id = first_device_id + ++last_id_;
        const u64 begin = std::max(request.when.begin, device.free_since);
        const bool was_there = request.may_be_older && begin <= machine.first_seen + longest_search;
        device.open = Stall{{.begin = begin,
                             .end = begin,
                             .pid = sample.pid,
                             .tid = device.id,
                             .vm = sample.vm,
                             .vcpu = unknown_vcpu,
                             .reason = Reason::of_io(request.is_of_nic),
                             .ending = Stall::Ending::open,
                             .found = was_there ? Stall::Found::yes : Stall::Found::no},
                            SlowIo()};
    }
    device.has_ended = has_ended;
    Stall& stall = *device.open;
    // The host's own request is dated exactly, and is listed only once it is a period old.
    if (stall.latency() <= threshold_ / 2) {
        stall.begin = std::min(stall.begin, std::max(request.when.begin, device.free_since));
        if (!stall.io()->waits.empty()) stall.io()->waits.front().when.begin = stall.begin;
    }
    stall.end = std::max(stall.end, std::min(request.when.end, sample.time));
    SlowIo& io = *stall.io();
    if (io.backing.empty())
        std::tie(io.device, io.backing) = std::tie(request.io.device, request.io.backing);
    if (io.operation.empty()) io.operation = request.io.operation;
    for (const IoWait& wait : request.io.waits) add_wait(stall, wait);
}

void IoTracker::add(const IoSample& sample) {
    Machine& machine =
        machines_.try_emplace(sample.vm, Machine{WaitingRequests(period_), sample.time})
            .first->second;
    std::set<std::string> waiting;
    for (const WaitingRequest& request : machine.requests.take(sample)) {
        extend(machine, request, sample);
        if (request.when.end == forever) waiting.insert(request.key);
    }
    for (auto& [key, device] : machine.devices)
        if (!waiting.contains(key))
            close(device, sample.has_ended ? Stall::Ending::abandoned : Stall::Ending::entry);
    if (sample.has_ended) machines_.erase(sample.vm);
}

void IoTracker::visit_open(const Take& visit) const {
    for (const auto& [serial, machine] : machines_)
        for (const auto& [key, device] : machine.devices)
            if (device.open && device.open->latency() > threshold_ / 2)
                visit(completed(*device.open));
}

void IoTracker::finish() {
    for (auto& [serial, machine] : machines_)
        for (auto& [key, device] : machine.devices) close(device, Stall::Ending::open);
}

std::set<u32> IoTracker::suspects() const {
    std::set<u32> serials;
    for (const auto& [serial, machine] : machines_)
        for (const auto& [key, device] : machine.devices)
            if (device.open && device.open->latency() >= period_) serials.insert(serial);
    return serials;
}

DiskRows IoTracker::oldest_requests() const {
    DiskRows rows;
    for (const auto& [serial, machine] : machines_)
        for (const auto& [key, device] : machine.devices)
            if (const auto& open = device.open; open && !open->io()->waits.empty())
                rows[{serial, open->io()->device, open->io()->backing}].oldest = open->latency();
    return rows;
}

}  // namespace kvmpt
