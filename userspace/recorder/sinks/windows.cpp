// SPDX-License-Identifier: GPL-2.0
#include "recorder/sinks/windows.h"

#include <algorithm>

namespace kvmpt {
namespace {

// Saving one interrupts its CPU twice.
constexpr size_t most_for_a_cpu = 8;
// The trace of an exit goes on a little after its last record.
constexpr u64 tail = 1 * millisecond;

void join_closer_than(u64 distance, std::vector<Windows::Window>& windows) {
    for (const Windows::Window& window : std::exchange(windows, {})) {
        if (!windows.empty() && window.begin <= windows.back().end + distance)
            windows.back().end = std::max(windows.back().end, window.end);
        else
            windows.push_back(window);
    }
}

}  // namespace

void Windows::add(const HostTime& stall, u64 since) {
    const Stretch* last = nullptr;
    std::vector<std::pair<u32, Window>> stays;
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

std::map<u32, std::vector<Windows::Window>> Windows::joined() const {
    std::map<u32, std::vector<Window>> all = cpus_;
    for (auto& [cpu, windows] : all) {
        std::ranges::sort(windows, {}, &Window::begin);
        join_closer_than(tail, windows);
        for (u64 distance = 2 * tail; windows.size() > most_for_a_cpu; distance *= 2)
            join_closer_than(distance, windows);
    }
    return all;
}

}  // namespace kvmpt
