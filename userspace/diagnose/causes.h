// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "diagnose/evidence.h"

namespace kvmpt {

struct Diagnosis;

// Where a chain ends, with all the time that ends there.
struct Cause {
    // Each has a rule in rules/, and its words in wording/causes.cpp.
    enum class Kind : u8 {
        unknown,
        split_only,  // there is no timeline
        own_code,
        own_code_unseen,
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
        unnamed_interrupt,
        signal,
        pending_page,
        pending_lock,
        pending_io,
        asleep,  // it has not been woken yet
        deadlock,
        io_limit,  // a cgroup's io.max
        io_throttle,
        frozen_files,
        server,
        held_in_vmm,
        timeout,
        silent_peer,
        unknown_peer,
        remote_peer,
        dirty_limit,
        suspended_disk,
        disk_queue,
        snapshot_copy,
        full_thin_pool,
        io_above_disk,  // the disk was prompt, and nothing shows what held the request before
        io_controller,
        softirq,
        shared_caller,
        pause_for_error,
        pause_for_saving,
        pause_for_transfer,  // to a file or to another host
        pause_for_post_copy,
        other_storm,  // `storm` is of accesses to a device
        first_touches,
        dirty_logging,
        memory_faults,  // of no kind that shows
    };

    Kind kind{};
    // Ends that agree in their kind and in these four are one cause.
    u32 thread = 0;
    std::string name;  // of a device or a handler
    Limit limit;
    Blocker blocker;

    bool is_host_wide = false;      // one of its kind hits all VMs alike
    bool spares_others = false;     // whoever else ran or slept meanwhile has no part in it
    const Hop* signal = nullptr;    // what began a pause
    std::vector<Share> neighbours;  // the longest first
    // For a cause whose share of the stall is not its share of the chain.
    double (*scale_share)(double of_chain, const Diagnosis&) = nullptr;

    u64 time = 0;
    // From a hop of the vCPU's to the last one; of several ways there, the longest.
    std::vector<const Hop*> path;

    [[nodiscard]] bool is_storm() const {
        return kind == Kind::storm || (kind >= Kind::other_storm && kind <= Kind::memory_faults);
    }
};

// Puts each hop of the chain to the rules. The longest first; they add up to the chain's time.
std::vector<Cause> find_causes(const Diagnosis& diagnosis);

}  // namespace kvmpt
