// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <map>
#include <set>

#include "base/signals.h"

namespace kvmpt {

// Sleeps between the recorder's steps, and notes what asks for a stop or a snapshot.
class Waiter {
public:
    // Create it before any thread. The end of the last of `pids` asks for a stop.
    explicit Waiter(const std::set<u32>& pids);

    // Input on `fd` ends a wait early.
    void watch(int fd);
    void wait(u64 longest);

    [[nodiscard]] bool was_told_to_stop() const { return was_told_to_stop_; }
    bool take_snapshot_request() { return std::exchange(wants_snapshot_, false); }

private:
    Signals signals_{SIGINT, SIGTERM, SIGHUP, SIGUSR2};
    Fd epoll_;
    std::map<int, Fd> targets_;  // pidfds of those still running
    bool was_told_to_stop_ = false, wants_snapshot_ = false;
};

}  // namespace kvmpt
