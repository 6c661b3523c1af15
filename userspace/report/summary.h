// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "report/finding.h"
#include "report/query.h"

namespace kvmpt {

// What kvmpt report shows.
struct Summary {
    struct Step {
        u64 count = 0, sum = 0, max = 0;
        u64 wall_time = 0;  // of its first exit
    };
    struct Accesses {
        u64 reads = 0, writes = 0, fetches = 0, total = 0;
    };
    // By VM and guest physical address.
    using Addresses = std::map<std::pair<u32, u64>, Accesses>;

    std::vector<Vm> vms;  // what `vm` indexes in the keys below
    Rows rows;
    DiskRows disks;
    std::set<std::string> unseen_io;
    Row total;
    std::vector<Finding> slowest;
    std::map<std::string, u64> waited_behind;
    Addresses pages, mmio;
    bool addresses_are_estimates = false;
    Losses losses;
    std::vector<std::string> damage;
    u64 duration = 0, slower_than = 0;
    u64 longest_stall = 0;  // only live, where none are listed
    // What the counts cover, and whether that differs from what was asked for.
    Interval counted{forever, 0};
    bool counts_another_span = false;
    u64 start = 0;               // of the recording
    std::vector<Interval> days;  // what it covers on the wall clock, if that is known
    Interval days_counted{forever, 0};
    bool is_ours = false;

    // Latency over time, in at most 400 intervals from the start.
    u64 interval_length = microsecond;
    std::vector<Step> intervals;

    // Each VM's rows as one, the VM with the slowest exit first.
    [[nodiscard]] std::vector<std::pair<u32, Row>> totals_by_vm() const;
    // A flight recording knows whom only its catches waited behind.
    [[nodiscard]] u64 waiting_with_names() const;
};

// The `count` entries of a map whose values weigh the most.
template <typename Map>
auto heaviest(const Map& map, size_t count, auto weight) {
    std::vector<std::pair<typename Map::key_type, typename Map::mapped_type>> list(map.begin(),
                                                                                   map.end());
    std::ranges::stable_sort(list, std::greater(),
                             [&](const auto& entry) { return std::invoke(weight, entry.second); });
    list.resize(std::min(count, list.size()));
    return list;
}

Summary summarize(Query& query, size_t slowest);
// Of live counts, by the VMs' serials.
Summary summarize(const Rows& rows, const DiskRows& disks, const Vms& vms);

}  // namespace kvmpt
