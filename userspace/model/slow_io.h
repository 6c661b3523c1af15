// SPDX-License-Identifier: GPL-2.0
// A guest's request that waited, and the latency of its disks.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/interval.h"
#include "model/histogram.h"

namespace kvmpt {

constexpr u64 default_slow_io = 500 * millisecond;

// Where a request was for a part of its time.
struct IoWait {
    // Files store these by number.
    enum class On : u8 {
        unseen,
        vmm,       // in none of the places below
        thread,    // `tid` should have taken it, or had it for the disk `name`
        disk,      // `name`, of the host
        io_limit,  // the io.max of the cgroup `name`
        frozen_files,
        throttle,  // QEMU's own
        server,    // `name`, whose thread is `tid` if it runs on this host
    };

    On on{};
    std::string name;
    u32 pid = 0, tid = 0;
    Interval when;
    std::optional<u32> fd;  // the VMM's file or socket, where no thread has the request

    static IoWait for_file(u32 fd, const std::string& file, const std::string& disk) {
        return {.on = On::disk, .name = disk.empty() ? "behind " + file : disk, .fd = fd};
    }
};

// Of overlapping requests to one device, only the oldest is a stall, so no time counts twice.
struct SlowIo {
    static constexpr u32 exits = 0;

    std::string device, backing;  // either may be empty
    std::string operation;        // "read", "write" or "flush"; empty if only its queue showed it
    std::vector<IoWait> waits;    // in order, with no hole
};

struct DiskKey {
    u32 vm = 0;
    std::string device, backing;

    auto operator<=>(const DiskKey&) const = default;
};

struct DiskRow {
    Histogram latency;  // of its VMM's requests to the host
    u64 oldest = 0;     // the age of the oldest request that still waited, as it was counted

    void add(const DiskRow& other) {
        latency.add(other.latency);
        oldest = std::max(oldest, other.oldest);
    }
};

using DiskRows = std::map<DiskKey, DiskRow>;

// Why some of a VM's slow I/O would not be caught.
struct UnseenIo {
    u32 vm = 0;
    std::string why;
};

}  // namespace kvmpt
