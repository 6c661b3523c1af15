// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <atomic>
#include <mutex>

#include "base/files.h"

namespace kvmpt {

// One directory of a recording. Any thread may use it once it is made.
struct Folder {
    Fd handle;
    std::atomic<u64> image_bytes = 0;
    std::atomic<u64> copied_bytes = 0;  // of the images that it shares with no earlier one

    // It stays right when the directory is renamed.
    [[nodiscard]] fs::path path() const { return "/proc/self/fd/" + std::to_string(handle.get()); }
};

// The directories of one recording, within --keep and the room that their disk has.
// A new one is a hidden draft until it can be read, so a failure leaves no corrupt one behind.
class Folders {
public:
    static constexpr u64 smallest_file = 512 * kib;

    // Writes nothing. Throws if `root` is no place for a recording, or another recorder has it.
    Folders(fs::path root, u64 keep);

    [[nodiscard]] const fs::path& root() const { return root_; }
    [[nodiscard]] fs::path draft() const;
    // How far a directory may grow, and how much of images it may hold.
    [[nodiscard]] u64 growth() const;
    [[nodiscard]] u64 room_for_images() const;
    void set_kernel_size(u64 bytes) { kernel_size_ = bytes; }

    // The rest waits for the disk.
    Fd make_draft();
    void drop_draft() const;
    // The earlier recording is rotated under --keep, and moves to PATH.old otherwise.
    void publish_draft() const;
    // Call it before writing that much. It may remove the oldest directories.
    void claim(u64 bytes);

private:
    void make_room(u64 bytes);

    fs::path root_;
    u64 keep_;
    Fd parent_;  // holds the lock
    std::atomic<u64> limit_, kernel_size_ = 0;
    std::mutex lock_;  // guards the next two
    u64 room_ = 0, most_used_ = 0;
};

}  // namespace kvmpt
