// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <span>

#include "base/files.h"
#include "sources/kernel/bpf/clues.h"

struct mapper_bpf;

namespace kvmpt {

// How a disk has done lately, for as long as it has been watched.
struct DiskState {
    u32 number = 0;
    std::string name;
    std::string target;  // device-mapper's
    bool is_suspended = false, is_out_of_space = false;
    std::vector<u32> members;  // the disks below it
    u64 watched = 0;
    u64 in_flight = 0, room = 0, completions = 0;
    u64 standstill = 0;  // since it last was idle, or completed a request
    u64 latency = 0;     // of an average request, from when it was made
    u64 service = 0;     // the same, from when the disk got it

    [[nodiscard]] u64 delay() const { return std::max(standstill, latency); }
};

// A volume group's disk can have hundreds, so this is no part of a state.
std::vector<u32> disks_on_top_of(u32 disk);

// Reads the kernel's counters of each disk that it is asked about, once in a round.
class DiskGauges {
public:
    explicit DiskGauges(std::span<const probe_disk> known);

    void prepare();
    void begin_round();
    // The reference holds until the next round.
    const DiskState& state_of(u32 disk);

private:
    struct Reading {
        u64 time = 0, completions = 0, milliseconds = 0, in_flight = 0, service_ticks = 0;
    };
    struct Gauge {
        std::deque<Reading> readings;
        u64 moved_at = 0;
        DiskState state;
    };

    [[nodiscard]] probe_disk find(u32 disk) const;
    void read_counters(Gauge& gauge, const fs::path& folder) const;
    bool aim_mapper_at(u32 disk);
    void read_loop(DiskState& state);
    void read_target(DiskState& state);

    std::span<const probe_disk> known_;
    std::map<u32, Gauge> gauges_;
    u64 round_began_ = 0;
    std::unique_ptr<mapper_bpf, void (*)(mapper_bpf*)> mapper_;
    std::string mappers_modules_;  // which were there when it was loaded
};

}  // namespace kvmpt
