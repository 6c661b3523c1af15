// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/types.h"

namespace kvmpt {

namespace fs = std::filesystem;

// Owns what a C library allocated: Owned<Elf, elf_end>.
template <auto release>
struct Releaser {
    void operator()(auto* object) const { release(object); }
};
template <typename T, auto release>
using Owned = std::unique_ptr<T, Releaser<release>>;

class Fd {
public:
    explicit Fd(int fd = -1) : fd_(fd) {}
    Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    Fd& operator=(Fd&& other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~Fd() {
        if (fd_ >= 0) close(fd_);
    }

    [[nodiscard]] int get() const { return fd_; }
    explicit operator bool() const { return fd_ >= 0; }

private:
    int fd_;
};

class Mapping {
public:
    Mapping() = default;
    // Is empty, with errno set, if mmap fails.
    Mapping(int fd, u64 size, int protection, u64 offset = 0);
    Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
    Mapping& operator=(Mapping&& other) noexcept {
        std::swap(bytes_, other.bytes_);
        return *this;
    }
    ~Mapping();

    [[nodiscard]] std::span<u8> bytes() const { return bytes_; }
    explicit operator bool() const { return !bytes_.empty(); }

private:
    std::span<u8> bytes_;
};

// Does not wait for a writer if the path is a FIFO.
inline Fd try_open(const fs::path& path) {
    return Fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}
Fd open_to_read(const fs::path& path);
// A new file that only its owner can read.
Fd create_private(const fs::path& path);
// The same, or else the existing file, emptied.
Fd overwrite_private(const fs::path& path);

// Empty if it is no directory.
std::vector<fs::path> files_in(const fs::path& directory);
std::optional<std::string> read_file(const fs::path& path);
// The first line of a file in /proc or /sys; empty if there is none.
std::string read_line(const fs::path& path);
void write_file(const fs::path& path, std::string_view text);
// Returns false, with errno set, on failure.
[[nodiscard]] bool write_all(int fd, Bytes bytes);
// `path` is for the error.
void write_at(int fd, Bytes bytes, u64 offset, const fs::path& path);
// Returns the bytes read, which are fewer only at the end of the file.
u64 read_at(int fd, std::span<u8> into, u64 offset);
u64 size_of(int fd);
// Copies what is left to read in `from`.
void copy_rest(int from, int to);

}  // namespace kvmpt
