// SPDX-License-Identifier: GPL-2.0
// What a thread or a request was seen to wait on, and who or what held that.
#pragma once

#include <string>
#include <vector>

#include "base/types.h"

namespace kvmpt {

// A cgroup that holds its tasks back.
struct Limit {
    // Files store these by number, as they do those below.
    enum class Kind : u8 {
        none,
        cpu,
        memory_high,
        memory_max,
        freeze,
        cpu_weight,
        // These two push memory out as a limit does. The second has a process's name as its cgroup.
        host_memory,
        reclaimer,
    };

    Kind kind = Kind::none;
    std::string cgroup;
    u64 amount = 0, period = 0;  // bytes, or nanoseconds in each period
    std::vector<u32> weights;    // the cpu.weight of each part of its path

    auto operator<=>(const Limit&) const = default;
};

// A process, which may have ended long ago. With no pid, it is all those of that name.
struct Actor {
    u32 pid = 0;
    std::string name;

    auto operator<=>(const Actor&) const = default;
};

struct Blocker {
    // Beside each is what `name`, `detail` and `actor` are. Any of them may be unknown.
    enum class Kind : u8 {
        none,
        kernel_lock,  // the lock; whether its holder is only the `last_reader`
        pipe,
        unix_socket,  // its path
        tcp,          // the other end's address; what became of the data
        fuse,         // the mount
        userfault,
        work,            // its function; -; who queued it
        journal,         // the mount
        writeback,       // the mount
        frozen_files,    // the mount; the name of the freezer's parent; the freezer
        dirty_limit,     // the disk or mount; whether it is `of_cgroup`; who dirtied the most
        disk,            // the disk; the one on top of it
        suspended_disk,  // likewise
        disk_queue,      // likewise; who filled it
        io_limit,        // the cgroup; its setting and its disk
        snapshot_copy,   // the snapshot; the disk of its copies
        full_thin_pool,  // the pool; the disk on top of it
        // These two are of a process.
        failed_request,  // the file; the error
        saving,          // the file; -; who writes it for the VMM
    };

    Kind kind = Kind::none;
    std::string name, detail;
    Actor actor;
    u32 holder = 0, holder_pid = 0;  // a thread, or a process's first one
    bool holder_has_siblings = false;

    // Another process is to answer.
    [[nodiscard]] bool is_conversation() const {
        return kind >= Kind::pipe && kind <= Kind::userfault;
    }
    // A thread of the kernel is to finish it.
    [[nodiscard]] bool is_kernels_job() const {
        return kind >= Kind::work && kind <= Kind::writeback;
    }
    auto operator<=>(const Blocker&) const = default;
};

// The kernel notes only the last reader to take an rwsem, which may have left while others hold it.
constexpr const char* last_reader = "last reader";
// A memory cgroup has a dirty limit of its own.
constexpr const char* of_cgroup = "cgroup";
// The details of a TCP connection.
constexpr const char* tcp_acknowledged = "acknowledged";
constexpr const char* tcp_unacknowledged = "unacknowledged";
constexpr const char* tcp_no_room = "no room";
constexpr const char* tcp_connecting = "connecting";

}  // namespace kvmpt
