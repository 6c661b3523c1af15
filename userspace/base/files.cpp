// SPDX-License-Identifier: GPL-2.0
#include "base/files.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <array>
#include <vector>

#include "base/error.h"

namespace kvmpt {

Mapping::Mapping(int fd, u64 size, int protection, u64 offset) {
    void* address = mmap(nullptr, size, protection, MAP_SHARED, fd, off_t(offset));
    if (address != MAP_FAILED) bytes_ = {static_cast<u8*>(address), size};
}

Mapping::~Mapping() {
    if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

Fd open_to_read(const fs::path& path) {
    return Fd(check(open(path.c_str(), O_RDONLY | O_CLOEXEC), "open {}", path.string()));
}

Fd create_private(const fs::path& path) {
    return Fd(check(open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600), "create {}",
                    path.string()));
}

Fd overwrite_private(const fs::path& path) {
    return Fd(check(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600), "create {}",
                    path.string()));
}

std::vector<fs::path> files_in(const fs::path& directory) {
    std::error_code absent;
    return {fs::directory_iterator(directory, absent), fs::directory_iterator()};
}

std::optional<std::string> read_file(const fs::path& path) {
    const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file) return std::nullopt;
    std::string text;
    std::array<char, 16 * kib> part;
    ssize_t size = 0;
    while ((size = read(file.get(), part.data(), part.size())) > 0) text.append(part.data(), size);
    return size < 0 ? std::nullopt : std::optional(std::move(text));
}

std::string read_line(const fs::path& path) {
    const std::optional<std::string> text = read_file(path);
    return text ? text->substr(0, text->find('\n')) : "";
}

void write_file(const fs::path& path, std::string_view text) {
    write_at(overwrite_private(path).get(), as_bytes(text), 0, path);
}

void write_at(int fd, Bytes bytes, u64 offset, const fs::path& path) {
    const bool is_written = lseek(fd, off_t(offset), SEEK_SET) >= 0 && write_all(fd, bytes);
    check(is_written ? 0 : -1, "write {}", path.string());
}

bool write_all(int fd, Bytes bytes) {
    while (!bytes.empty()) {
        const ssize_t size = write(fd, bytes.data(), bytes.size());
        if (size < 0 && errno != EINTR) return false;
        if (size > 0) bytes = bytes.subspan(size);
    }
    return true;
}

u64 read_at(int fd, std::span<u8> into, u64 offset) {
    u64 done = 0;
    while (done < into.size()) {
        const ssize_t size = check(pread(fd, &into[done], into.size() - done, off_t(offset + done)),
                                   "read at offset {}", offset + done);
        if (size == 0) break;
        done += size;
    }
    return done;
}

void copy_rest(int from, int to) {
    std::vector<u8> part(256 * kib);
    while (const ssize_t size = check(read(from, part.data(), part.size()), "read"))
        check(write_all(to, Bytes(part).first(size)) ? 0 : -1, "write a copy");
}

u64 size_of(int fd) {
    struct stat status{};
    check(fstat(fd, &status), "get a file's size");
    return status.st_size;
}

}  // namespace kvmpt
