// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <optional>
#include <set>

#include "model/blocker.h"
#include "sources/kernel/bpf/clues.h"

struct bpf_program;

namespace kvmpt {

// Finds the process at the other end of a pipe, a socket, a FUSE mount or a userfaultfd.
class Peers {
public:
    explicit Peers(const bpf_program* list_ends) : list_ends_(list_ends) {}

    void begin_round();
    Blocker blocker_of(const probe_clues& clues);
    Blocker server_of_faults(u32 pid);
    // If that VMM feeds a pipe whose reader writes to a file.
    std::optional<Blocker> saver_of(u32 pid);

private:
    using Key = std::tuple<u32, i64, u64>;

    void refresh_for(const Key& key);
    [[nodiscard]] std::optional<Blocker> saver_behind(const probe_end& pipe, const probe_end& vmm,
                                                      u32 stages) const;
    Blocker with_holder(Blocker blocker, u32 pid, i64 fd, const probe_end& own);

    const bpf_program* list_ends_;
    std::vector<probe_end> ends_;  // of all processes
    std::set<Key> answered_;       // from that list
    u64 listed_at_ = 0, round_began_ = 0;
};

}  // namespace kvmpt
