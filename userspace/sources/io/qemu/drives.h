// SPDX-License-Identifier: GPL-2.0
// QEMU's block layer, in its heap: what each disk of the guest is made of.
#pragma once

#include "sources/io/qemu/heap.h"

namespace kvmpt::qemu {

// Where a drive's data comes from in the end.
struct Leaf {
    std::string server;  // empty for a file of the host
    std::optional<u32> fd;
    bool is_copy = false;  // a backup's target
    bool may_await_reply = false;
    bool has_requests = false;  // reads or writes of a file
};

// A BlockBackend that a device has.
struct Drive {
    u64 device = 0;
    std::string name;  // of its -drive; empty under -blockdev
    bool is_throttled = false;
    std::vector<Leaf> leaves;  // its own image first
};

class Drives {
public:
    // Nothing unless that device has one, from which the others are found.
    static std::optional<Drives> find(const Heap& heap, u64 device);

    // `now` is CLOCK_MONOTONIC. Nothing if the list changed as it was read.
    [[nodiscard]] std::optional<std::vector<Drive>> read(const Heap& heap, u64 now) const;

private:
    Drives(u64 list, u64 device_offset) : list_(list), device_offset_(device_offset) {}

    u64 list_, device_offset_;
};

// The name of a disk that is no file, without the keys and passwords that its `filename` can hold.
std::string server_name(const std::string& driver, const std::string& filename);

}  // namespace kvmpt::qemu
