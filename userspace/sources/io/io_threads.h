// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <set>

#include "model/io_sample.h"
#include "sources/io/bpf/records.h"

namespace kvmpt {

// Learns which of a VMM's threads serve its guest's I/O, from what they are seen to do. Few VMMs
// name their threads.
class IoThreads {
public:
    explicit IoThreads(bool is_qemu) : is_qemu_(is_qemu) {}

    // Takes all but the vCPUs' own, and leaves out those that have other jobs.
    std::vector<IoThread> take(std::span<const io_thread> threads);
    // "read", "write" or "flush" if that system call can wait for a disk's image, or else null.
    [[nodiscard]] const char* operation_of(const io_thread& thread) const;

private:
    [[nodiscard]] std::optional<IoThread::Role> role_of(const io_thread& thread) const;
    [[nodiscard]] IoThread::State state_of(const io_thread& thread, IoThread::Role role) const;

    bool is_qemu_;
    std::map<u32, IoThread::Role> roles_;
};

}  // namespace kvmpt
