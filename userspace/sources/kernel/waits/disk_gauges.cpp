// SPDX-License-Identifier: GPL-2.0
#include "sources/kernel/waits/disk_gauges.h"

#include "base/text.h"
#include "base/units.h"
#include "sources/bpf_tools.h"
#include "sources/kernel/names.h"

// It needs the types above.
#include <mapper.skel.h>

namespace kvmpt {
namespace {

// After a longer gap, a reading is of another stall.
constexpr u64 longest_memory = 2 * second;

// A partition stands for its disk.
u32 disk_at(const fs::path& folder) {
    const bool is_partition = access((folder / "partition").c_str(), F_OK) == 0;
    return device_number(read_line(folder / (is_partition ? "../dev" : "dev")));
}

std::vector<u32> disks_in(const fs::path& folder) {
    std::vector<u32> disks;
    std::error_code gone;
    for (const auto& link : fs::directory_iterator(folder, gone)) disks.push_back(disk_at(link));
    return disks;
}

u64 length_of_tick() {
    timespec tick{};
    clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
    return tick.tv_nsec;
}

}  // namespace

std::vector<u32> disks_on_top_of(u32 disk) { return disks_in(folder_of_disk(disk) / "holders"); }

DiskGauges::DiskGauges(std::span<const probe_disk> known)
    : known_(known), mapper_(nullptr, mapper_bpf__destroy) {}

void DiskGauges::prepare() {
    std::string modules;
    for (const char* name : {"dm_mod", "dm_thin_pool", "loop"})
        if (access((fs::path("/sys/module") / name).c_str(), F_OK) == 0) modules += name;
    if (std::exchange(mappers_modules_, modules) != modules)
        mapper_.reset(mapper_bpf__open_and_load());
}

void DiskGauges::begin_round() {
    round_began_ = monotonic_now();
    std::erase_if(gauges_, [&](const auto& one) {
        const std::deque<Reading>& readings = one.second.readings;
        return readings.empty() || readings.back().time + longest_memory < round_began_;
    });
}

probe_disk DiskGauges::find(u32 disk) const {
    const auto found = std::ranges::find(known_, disk, &probe_disk::number);
    return found == known_.end() ? probe_disk() : *found;
}

bool DiskGauges::aim_mapper_at(u32 disk) {
    prepare();
    if (mapper_) mapper_->bss->gendisk = find(disk).gendisk;
    return mapper_ != nullptr;
}

void DiskGauges::read_loop(DiskState& state) {
    if (!aim_mapper_at(state.number) || !run_bpf(mapper_->progs.describe_loop)) return;
    if (const u32 behind = mapper_->bss->answer.backing_disk) state.members = {behind};
}

void DiskGauges::read_target(DiskState& state) {
    if (!aim_mapper_at(state.number) || !run_bpf(mapper_->progs.describe_target)) return;
    state.target = text_in(mapper_->bss->answer.type);
    state.is_out_of_space = mapper_->bss->answer.is_out_of_space;
}

// The kernel's Documentation/block/stat.rst has the columns.
void DiskGauges::read_counters(Gauge& gauge, const fs::path& folder) const {
    enum : u8 {
        reads,
        read_time = 3,
        writes,
        write_time = 7,
        in_flight,
        discards = 11,
        discard_time = 14
    };
    std::array<u64, discard_time + 1> column{};
    const std::string line = read_line(folder / "stat");
    size_t next = 0;
    for (const std::string_view word : split(line, " "))
        if (next < column.size()) column[next++] = to_number(word).value_or(0);
    const Reading now{monotonic_now(), column[reads] + column[writes] + column[discards],
                      column[read_time] + column[write_time] + column[discard_time],
                      column[in_flight], find(gauge.state.number).service_ticks};

    std::deque<Reading>& readings = gauge.readings;
    const bool has_moved = readings.empty() || !readings.back().in_flight || !now.in_flight ||
                           readings.back().completions != now.completions;
    if (has_moved) gauge.moved_at = now.time;
    while (readings.size() > 1 && readings[1].time + longest_memory < now.time)
        readings.pop_front();
    readings.push_back(now);

    const Reading& first = readings.front();
    DiskState& state = gauge.state;
    const auto growth = [&](u64 Reading::* counter) {
        return now.*counter - std::min(now.*counter, first.*counter);
    };
    state.watched = growth(&Reading::time);
    state.in_flight = now.in_flight;
    state.completions = growth(&Reading::completions);
    state.standstill = now.time - gauge.moved_at;
    if (!state.completions) return;
    state.latency = growth(&Reading::milliseconds) * millisecond / state.completions;
    state.service = growth(&Reading::service_ticks) * length_of_tick() / state.completions;
}

const DiskState& DiskGauges::state_of(u32 disk) {
    Gauge& gauge = gauges_[disk];
    if (!gauge.readings.empty() && gauge.readings.back().time >= round_began_) return gauge.state;
    const fs::path folder = folder_of_disk(disk);
    const std::string suspended = read_line(folder / "dm/suspended");
    gauge.state = {.number = disk,
                   .name = disk_name(disk, known_),
                   .is_suspended = suspended == "1",
                   .members = disks_in(folder / "slaves")};
    // One that passes bios on has no queue of its own.
    if (access((folder / "mq").c_str(), F_OK) == 0)
        gauge.state.room = to_number(read_line(folder / "queue/nr_requests")).value_or(0);
    if (access((folder / "loop").c_str(), F_OK) == 0) read_loop(gauge.state);
    read_counters(gauge, folder);
    if (!suspended.empty()) read_target(gauge.state);
    return gauge.state;
}

}  // namespace kvmpt
