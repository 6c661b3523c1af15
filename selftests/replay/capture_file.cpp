// SPDX-License-Identifier: GPL-2.0
// The first line is JSON with the tables. Each later one is an item: its kind, the microseconds
// since the one before, and its fields.
#include "capture_file.h"

#include <fmt/format.h>

#include <charconv>

#include "base/files.h"
#include "store/json.h"

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(probe_cgroup, controller, id, limits, levels)

namespace kvmpt {

STORE_AS_LIST(HostRequest, when, submitted, tid, ends_in_vmm, operation, fd, file, disk,
              is_on_frozen_files, held, limit)
STORE_AS_LIST(VirtualDisk::File, fd, name, is_copy, request)
STORE_AS_LIST(VirtualDisk, name, files, is_throttled, server, reply)
STORE_AS_LIST(QueueCounts, finished, in_use, is_kicked)
STORE_AS_LIST(VirtualDevice, name, is_nic, queues, disks, backend)
STORE_AS_LIST(IoThread, pid, tid, role, state, switches, device, backing)
STORE_AS_LIST(FailedRequest, time, file, error)
STORE_AS_LIST(IoSample, time, vm, pid, has_ended, has_details, has_all_disks, devices, threads,
              requests, is_kicked, last_completion, failures)

}  // namespace kvmpt

namespace kvmpt::replay {
namespace {

// A thread's count of switches is stored as the step from its last one.
class SwitchCounts {
public:
    explicit SwitchCounts(bool is_reading) : is_reading_(is_reading) {}

    void transfer(const auto& field, u32 tid, u16& count) {
        u16& last = last_[tid];
        u16 step = count - last;
        field(step);
        if (is_reading_) count = last + step;
        last = count;
    }

private:
    bool is_reading_;
    std::unordered_map<u32, u16> last_;
};

void each(const auto& field, auto&... values) { (field(values), ...); }

void transfer(const auto& field, SwitchCounts&, Event& one) {
    each(field, one.kind, one.value, one.tid, one.cpu, one.flags);
}

void transfer(const auto& field, SwitchCounts&, Port& one) { field(one.number); }

void transfer(const auto& field, SwitchCounts& counts, probe_event& one) {
    each(field, one.type, one.state, one.source, one.cpu, one.tid, one.pid, one.other,
         one.other_pid, one.detail, one.standing.object, one.standing.user_site);
    counts.transfer(field, one.tid, one.switches);
    counts.transfer(field, one.other, one.other_switches);
    field(one.standing.kernel_site);
}

void transfer(const auto& field, SwitchCounts& counts, SnapshotState& one) {
    transfer(field, counts, one.event);
}

void transfer(const auto& field, SwitchCounts& counts, TakenStack& one) {
    each(field, one.type, one.is_of_snapshot, one.tid, one.pid, one.user_site, one.lock_holder,
         one.memory_cgroup, one.frames, one.kernel_site);
    counts.transfer(field, one.tid, one.switches);
}

void transfer(const auto& field, SwitchCounts&, NewPriority& one) {
    each(field, one.cpu, one.tid, one.priority);
}

json tables_of(const Capture& capture) {
    json out{{"vmm", capture.vmm},
             {"tasks", capture.tasks},
             {"io", capture.io_samples},
             {"sightings", capture.sightings}};
    for (const auto& [name, when] : capture.scenes) out["scenes"][name] = {when.begin, when.end};
    for (const auto& [object, name] : capture.symbols)
        out["symbols"].push_back(json::array({object, name}));
    for (const auto& [kernel, user] : capture.frames) out["frames"].push_back({kernel, user});
    for (const auto& [resource, name] : capture.names)
        out["names"].push_back({resource.kind, resource.token, name});
    for (const auto& [id, cgroup] : capture.cgroups) {
        json one = cgroup;
        for (const char* name : cgroup.names) one["names"].push_back(name);
        one["shares"] = cgroup.shares;
        out["cgroups"].push_back(one);
    }
    return out;
}

Capture capture_with(const json& tables) {
    Capture capture{.vmm = tables["vmm"], .tasks = tables["tasks"]};
    capture.io_samples = tables["io"];
    capture.sightings = tables["sightings"];
    for (const auto& [name, when] : tables["scenes"].items())
        capture.scenes[name] = {when[0], when[1]};
    for (const json& one : tables["symbols"]) capture.symbols.push_back({one[0], one[1]});
    for (const json& one : tables["frames"]) capture.frames.push_back({one[0], one[1]});
    for (const json& one : tables["names"]) capture.names[{one[0], one[1]}] = one[2];
    for (const json& one : tables.value("cgroups", json())) {
        probe_cgroup& cgroup = capture.cgroups[one["id"]] = one;
        one["shares"].get_to(cgroup.shares);
        for (size_t level = 0; level < PROBE_CGROUP_LEVELS; ++level)
            one["names"][level].get<std::string>().copy(cgroup.names[level], PROBE_CGROUP_NAME);
    }
    return capture;
}

}  // namespace

void write_capture(const Capture& capture, const fs::path& path) {
    std::string text = tables_of(capture).dump(-1, ' ', false, json::error_handler_t::replace);
    const auto field = [&](auto& value) { text += fmt::format("{} ", u64(value)); };
    SwitchCounts counts(false);
    u64 reached = 0;
    for (Item item : capture.items) {
        const u64 time = item.time / microsecond;
        text += fmt::format("\n{} {} ", item.what.index(), time - std::exchange(reached, time));
        std::visit([&](auto& one) { transfer(field, counts, one); }, item.what);
    }
    write_file(path, text);
}

Capture read_capture(const fs::path& path) {
    const std::string text = read_file(path).value();
    const char *next = text.data() + text.find('\n'), *const end = text.data() + text.size();
    Capture capture = capture_with(json::parse(text.data(), next));
    const auto field = [&]<typename Value>(Value& value) {
        u64 number = 0;
        next = std::from_chars(next, end, number).ptr + 1;
        value = Value(number);
    };
    const std::array<Item, 6> blanks{{{0, Event()},
                                      {0, Port()},
                                      {0, probe_event()},
                                      {0, SnapshotState()},
                                      {0, TakenStack()},
                                      {0, NewPriority()}}};
    SwitchCounts counts(true);
    for (u64 reached = 0, time = 0; next++ < end;) {
        u64 kind = 0, step = 0;
        each(field, kind, step);
        Item& item = capture.items.emplace_back(blanks.at(kind));
        reached += step * microsecond;
        item.time = time = std::max(time + 1, reached);
        std::visit([&](auto& one) { transfer(field, counts, one); }, item.what);
    }
    return capture;
}

}  // namespace kvmpt::replay
