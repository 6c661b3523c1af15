// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <atomic>
#include <thread>

#include "base/files.h"

namespace kvmpt {

// Sees that the calling thread gets its turn, and keeps no other waiting for long.
//
// The thread is an ordinary one while its steps are short and on time. Once one is not, a
// real-time watchdog has it run above all vCPUs for one slice, and below all for the next, until
// the step ends. Without the right to that, or under a policy that the user chose, it does nothing.
class Pacer {
public:
    explicit Pacer(u64 slice);
    ~Pacer();

    // Call it between steps, with the longest that the thread will now sleep.
    void rest(u64 sleep);

private:
    void arm(u64 time) const;
    void watch();

    u64 slice_;
    pid_t thread_ = gettid();
    Fd timer_;
    std::atomic<u64> steps_ = 0;
    std::atomic<bool> is_overdue_ = false, has_ended_ = false;
    std::thread watchdog_;
};

}  // namespace kvmpt
