// SPDX-License-Identifier: GPL-2.0
#pragma once
// All that the probes saw of a host, whether or not a recorder would have asked for it.

#include <filesystem>
#include <map>
#include <string>
#include <variant>

#include "model/event.h"
#include "model/io_sample.h"
#include "sources/kernel/probes.h"

namespace kvmpt::replay {

struct Symbol {
    std::string object, name;  // the object is empty in the kernel
};

// Indices of symbols, innermost first.
struct Frames {
    std::vector<u32> kernel, user;

    auto operator<=>(const Frames&) const = default;
};

struct TakenStack {
    u32 type = 0, tid = 0, pid = 0, user_site = 0, kernel_site = 0;
    u16 switches = 0;
    u32 lock_holder = 0, frames = 0;
    u64 memory_cgroup = 0;
    bool is_of_snapshot = false;
};

struct SnapshotState {
    probe_event event{};
};

// The port of the vCPU's last exit.
struct Port {
    u16 number = 0;
};

// The task on a CPU has changed its priority.
struct NewPriority {
    u16 cpu = 0;
    u32 tid = 0, priority = 0;
};

struct Item {
    u64 time = 0;  // on the recording's clock; the times within `what` are 0
    std::variant<Event, Port, probe_event, SnapshotState, TakenStack, NewPriority> what;
};

struct Capture {
    u32 vmm = 0;
    std::vector<Item> items;  // in order
    std::map<std::string, Interval> scenes;
    std::map<u32, std::pair<u32, std::string>> tasks;  // by tid: the pid and the name
    std::vector<Symbol> symbols;
    std::vector<Frames> frames;
    std::map<Resource, std::string> names;
    std::map<u64, probe_cgroup> cgroups;
    std::vector<std::pair<Resource, Sighting>> sightings;  // in order
    std::vector<IoSample> io_samples;  // as a recorder with `io_threshold` takes them
};

constexpr u64 io_threshold = 1 * second;

// It is text, with times to the microsecond, since that compresses well.
void write_capture(const Capture& capture, const std::filesystem::path& path);
Capture read_capture(const std::filesystem::path& path);

}  // namespace kvmpt::replay
