// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <memory>
#include <unordered_map>

#include "stacks/history.h"

namespace kvmpt {

// A thread's stacks at one time, not yet unwound. It can hold guest data, and is never written.
struct Capture {
    probe_capture head{};
    std::vector<u8> stack;  // from the user's stack pointer on
    u32 lock_holder = 0;    // of the lock that it sleeps on, where the lock's memory says so
};
using SharedCapture = std::shared_ptr<const Capture>;

// The captures of late, and the cgroups that they and the events name.
class Captures {
public:
    // A sleep's two halves are often taken at different times. Either may be null.
    struct Halves {
        SharedCapture kernel, user;
    };

    void add(Capture capture);
    void add(const probe_cgroup& cgroup);
    // Forgets those before `time`, but for the threads of these processes.
    void forget(u64 time, const std::vector<u32>& kept_pids);

    // Those that were taken in this place, the nearest to `time`.
    [[nodiscard]] Halves of_sleep(u32 tid, const probe_standing& standing, u64 time) const;
    [[nodiscard]] SharedCapture of_kick(u32 tid, u32 place, u64 time) const;
    [[nodiscard]] std::vector<SharedCapture> samples(u32 tid) const;
    // Who held the lock when this very sleep was last looked at; 0 if that is not known.
    [[nodiscard]] u32 lock_holder(u32 tid, u16 switches) const;
    [[nodiscard]] Limit limit(u64 cgroup) const;

private:
    [[nodiscard]] std::span<const SharedCapture> of_thread(u32 tid) const;
    [[nodiscard]] SharedCapture nearest(u32 tid, u64 time, const auto& fits) const;
    void thin_out();
    void count_bytes();

    std::unordered_map<u32, std::vector<SharedCapture>> threads_;
    std::unordered_map<u64, Limit> limits_;
    u64 bytes_ = 0;
};

}  // namespace kvmpt
