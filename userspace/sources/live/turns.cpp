// SPDX-License-Identifier: GPL-2.0
#include "sources/live/turns.h"

#include <ranges>

namespace kvmpt {
namespace {

// The positions of the turns after `ticks`, and of all that are there.
struct Positions {
    u64 oldest, later, head;
};

Positions find(const Area& area, u32 cpu, u64 ticks) {
    const u64 head = load(area.cpu(cpu).turns);
    // The oldest are the next to be overwritten.
    const u64 oldest = head - std::min<u64>(head, KVMPT_TURNS * 7 / 8);
    const auto all = std::views::iota(oldest, head);
    const auto later = std::ranges::partition_point(
        all, [&](u64 position) { return area.turn(cpu, position).time <= ticks; });
    return {oldest, later == all.end() ? head : *later, head};
}

bool is_overwritten(const Area& area, u32 cpu, u64 position) {
    std::atomic_thread_fence(std::memory_order_acquire);
    return load(area.cpu(cpu).turns) - position >= KVMPT_TURNS;
}

}  // namespace

std::vector<Event> switches_since(const Area& area, const perfdata::Clock& clock, u32 cpu,
                                  u64 since) {
    std::vector<Event> events;
    const auto [oldest, later, head] = find(area, cpu, since ? clock.to_tsc(since + 1) : 0);
    for (u64 position = later; position < head; ++position) {
        const kvmpt_turn turn = area.turn(cpu, position);
        if (is_overwritten(area, cpu, position)) continue;
        const u64 time = clock.to_time(turn.time);
        events.push_back({.time = time,
                          .value = u64(turn.tid) << 32 | turn.pid,
                          .pid = turn.previous_pid,
                          .tid = turn.previous_tid,
                          .kind = Kind::switch_out,
                          .flags = turn.was_preempted ? flag_preempted : u8(0),
                          .cpu = u16(cpu)});
        events.push_back({.time = time,
                          .value = u64(turn.previous_tid) << 32 | turn.previous_pid,
                          .pid = turn.pid,
                          .tid = turn.tid,
                          .kind = Kind::switch_in,
                          .cpu = u16(cpu)});
    }
    return events;
}

Party longest_between(const Area& area, const perfdata::Clock& clock, u32 cpu, u64 begin, u64 end) {
    constexpr u64 most_turns = 128;
    if (cpu >= area.cpus()) return {};
    const auto [oldest, later, head] = find(area, cpu, clock.to_tsc(end));
    std::map<u32, u64> times;
    u64 position = later;
    while (position > oldest && later - position < most_turns && end > begin) {
        const kvmpt_turn& turn = area.turn(cpu, --position);
        const u64 since = std::clamp(clock.to_time(turn.time), begin, end);
        times[turn.tid] += end - since;
        end = since;
    }
    // The first switch says who had the CPU before it.
    if (position == 0 && head) times[area.turn(cpu, 0).previous_tid] += end - begin;
    if (times.empty() || is_overwritten(area, cpu, position)) return {};
    return Party::on_cpu(
        std::ranges::max_element(times, {}, [](auto& one) { return one.second; })->first);
}

}  // namespace kvmpt
