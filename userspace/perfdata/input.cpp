// SPDX-License-Identifier: GPL-2.0
#include "perfdata/input.h"

#include <sys/stat.h>

#include "base/error.h"

namespace kvmpt::perfdata {

Input::Input(Fd in) : in_(std::move(in)), buffer_(max_take + 1) {
    struct stat status{};
    check(fstat(in_.get(), &status), "read");
    is_file_ = S_ISREG(status.st_mode);
    size_ = is_file_ ? status.st_size : 0;
}

void Input::cut_off() { throw Corruption("it is cut off"); }

bool Input::fill(u64 size) {
    if (size > max_take) throw Corruption("it has a field of {} bytes", size);
    memmove(buffer_.data(), &buffer_[start_], end_ - start_);
    end_ -= std::exchange(start_, 0);
    while (end_ < size) {
        const size_t room = std::max(size, read_ahead_) - end_;
        const ssize_t got = check(is_file_ ? pread(fd(), &buffer_[end_], room, off_t(end_position_))
                                           : read(fd(), &buffer_[end_], room),
                                  "read");
        if (got == 0) return false;
        end_ += got;
        end_position_ += got;
        read_ahead_ = std::min(2 * read_ahead_, max_take);
    }
    return true;
}

std::vector<u8> Input::take_large(u64 size) {
    constexpr u64 limit = 64 * mib;
    if (size > limit)
        throw Corruption("it has a header section of {} bytes; the limit is 64 MiB", size);
    std::vector<u8> bytes;
    while (bytes.size() < size) {
        const Bytes part = take(std::min(size - bytes.size(), max_take));
        bytes.insert(bytes.end(), part.begin(), part.end());
    }
    return bytes;
}

void Input::seek(u64 to) {
    if (to >= position() && to <= end_position_) {
        start_ += to - position();
    } else if (is_file_) {
        // A recording that is still being written has grown since it was opened.
        if (to > size_) size_ = size_of(fd());
        if (to > size_) cut_off();
        start_ = end_ = 0;
        end_position_ = to;
        read_ahead_ = page_size;  // what follows may well be skipped too
    } else {
        if (to < position()) throw Error("its offsets go backward");
        while (position() < to) take(std::min(to - position(), max_take));
    }
}

}  // namespace kvmpt::perfdata
