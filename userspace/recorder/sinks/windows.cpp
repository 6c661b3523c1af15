// SPDX-License-Identifier: GPL-2.0
#include "recorder/sinks/windows.h"

namespace kvmpt {
namespace {

// Saving one interrupts its CPU twice.
constexpr size_t most_for_a_cpu = 8;
// The trace of an exit goes on a little after its last record.
constexpr u64 tail = 1 * millisecond;

}  // namespace

void Windows::add(const HostTime& stall, u64 since) {
    const Stretch* last = nullptr;
    std::vector<std::pair<u32, Interval>> stays;
    for (const Stretch& stretch : stall.stretches) {
        if (!stretch.on_cpu) continue;
        if (last && last->cpu == stretch.cpu && last->end == stretch.begin)
            stays.back().second.end = stretch.end;
        else
            stays.push_back({stretch.cpu, {stretch.begin, stretch.end}});
        last = &stretch;
    }
    for (const auto& [cpu, stay] : stays)
        if (stay.end >= since) add(cpu, stay.begin, stay.end + tail);
}

std::map<u32, std::vector<Interval>> Windows::joined() const {
    std::map<u32, std::vector<Interval>> all = cpus_;
    for (auto& [cpu, windows] : all) {
        coalesce(windows, tail);
        for (u64 distance = 2 * tail; windows.size() > most_for_a_cpu; distance *= 2)
            coalesce(windows, distance);
    }
    return all;
}

}  // namespace kvmpt
