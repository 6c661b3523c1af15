// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <future>
#include <set>

#include "model/known_functions.h"
#include "sources/kernel/probes.h"
#include "sources/kernel/waits/disk_gauges.h"
#include "sources/kernel/waits/peers.h"

struct probes_bpf;

namespace kvmpt {

// Finds out what threads and requests wait on, while they wait. Some of what it reads can block, so
// each round has a thread of its own.
class Inspector {
public:
    using Found = std::vector<std::pair<Resource, Sighting>>;

    explicit Inspector(probes_bpf& programs);

    // It does nothing while a round is under way, or has not been taken.
    void ask(std::vector<Question> questions);
    Found take();

private:
    // One thread or file, in the present round.
    struct Seen {
        Resource subject;
        probe_clues clues{};
        std::vector<std::string> stack;
        Blocker blocker;
        bool is_involved = false;

        [[nodiscard]] bool shows(Trait trait) const;
    };

    Found run(const std::vector<Question>& questions);
    void look_at(const Question& question, bool is_involved);
    void look_at_stuck_threads();
    void follow_holders();
    [[nodiscard]] const std::string& name_of(u64 function);

    Blocker blocker_of(const Seen& seen);
    Blocker kernel_lock(const probe_clues& clues);
    [[nodiscard]] Blocker dirty_limit(const probe_clues& clues) const;
    void check_reader(Blocker& lock) const;
    void complete_kernels_job(Seen& waiter);
    void add_page_fetchers(Found& found);

    probes_bpf& programs_;
    Peers peers_;
    DiskGauges disks_;
    std::unordered_map<u64, std::string> names_;
    std::vector<Seen> seen_;
    std::set<u32> seen_pids_;
    u64 rests_until_ = 0;
    // It is last, so that its thread ends first.
    std::future<Found> round_;
};

}  // namespace kvmpt
