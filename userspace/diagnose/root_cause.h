// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "diagnose/evidence.h"
#include "model/cause.h"
#include "model/exit.h"

namespace kvmpt {

// Where a chain ends, with all the time that ends there.
struct RootCause {
    enum class Kind : u8 {
        unknown,
        running,
        handler,
        neighbour,  // other tasks had the CPU
        idle_cpu,
        real_time_throttling,
        wake_ups,
        cpu_quota,
        memory_limit,
        freeze,
        stop_signal,
        debugger,
        pause,  // by the VMM, for no reason that shows
        pause_for_stop,
        pause_for_snapshot,
        pause_for_migration,
        pause_for_dump,
        auto_converge,
        storm,
        full_backend,  // of a character device
        timer,
        disk,
        irq,
        network,
        asleep,  // it has not been woken yet, or by an interrupt that has no name
        deadlock,
    };

    Kind kind{};
    u64 time = 0;
    // From a hop of the vCPU's to the last one; of several ways there, the longest. It is empty
    // only for a storm without a chain.
    std::vector<const Hop*> path;
    std::vector<Cause::Share> neighbours;  // the longest first
    Limit limit;
    const Hop* kick = nullptr;  // what began a pause
};

// What a wait on the way to a root cause was for.
enum class Purpose : u8 { other, lock, big_lock, full_pipe, full_socket, page, swap };
Purpose purpose_of(const Hop& hop, const Evidence& evidence);

// The longest first. They add up to the chain's time.
std::vector<RootCause> find_root_causes(const Stall& stall, const Evidence& evidence);

}  // namespace kvmpt
