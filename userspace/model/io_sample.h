// SPDX-License-Identifier: GPL-2.0
// One look at a VM's I/O, from the host.
#pragma once

#include <optional>

#include "model/slow_io.h"

namespace kvmpt {

// What a VMM has asked of the host's kernel.
struct HostRequest {
    Interval when;            // it ends at `forever` while it is in flight
    u64 submitted = forever;  // until then, it was in the hands of `tid`
    u32 tid = 0;
    bool ends_in_vmm = false;  // as under io_uring, whose results a thread of the VMM must post
    std::string operation;
    u32 fd = 0;
    std::string file;
    std::string disk;  // empty for a file system that has none, or several
    bool is_on_frozen_files = false;
    Interval held;  // by `limit`
    std::string limit;
};

struct FailedRequest {
    u64 time = 0;
    std::string file;
    int error = 0;
};

// What a guest sees as one disk.
struct VirtualDisk {
    struct File {
        u32 fd = 0;
        std::string name;
        bool is_copy = false;  // a backup's target, which a request awaits only now and then
        // If QEMU has a read or a write of it under way, where one would wait that is not followed.
        std::optional<IoWait> request;
    };

    std::string name;
    std::vector<File> files;  // its own image first
    bool is_throttled = false;
    std::string server;           // of a disk that is no file of the host
    std::optional<IoWait> reply;  // there if that server may owe one

    [[nodiscard]] std::string backing() const {
        return !server.empty() || files.empty() ? server : files.front().name;
    }
};

// One on which the guest waits for answers.
struct QueueCounts {
    u16 finished = 0;
    u32 in_use = 0;
    bool is_kicked = false;  // it may have requests that the VMM has not taken
};

struct VirtualDevice {
    std::string name;
    bool is_nic = false;
    std::vector<QueueCounts> queues;  // none if it is not virtio
    std::vector<VirtualDisk> disks;   // only in a sample with details
    std::string backend;              // of a NIC
};

struct IoThread {
    // A fresh thread has not run yet, so its job is unknown.
    enum class Role : u8 { event_loop, worker, vhost, fresh };
    enum class State : u8 { idle, running, ready, blocked, stopped };

    u32 pid = 0, tid = 0;
    Role role{};
    State state{};
    u32 switches = 0;
    std::string device, backing;  // of a vhost worker, as far as they are known
};

struct IoSample {
    u64 time = 0;
    u32 vm = 0, pid = 0;
    bool has_ended = false;  // the VM is gone, and the rest is empty
    bool has_details = false;
    bool has_all_disks = false;  // so a file that none of them has is no guest's
    std::vector<VirtualDevice> devices;
    std::vector<IoThread> threads;
    std::vector<HostRequest> requests;  // the old ones, and the slow ones that have just ended
    // These two are of the devices whose queues are not read.
    bool is_kicked = false;
    u64 last_completion = 0;
    std::vector<FailedRequest> failures;  // since the last sample
};

}  // namespace kvmpt
