// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <vector>

#include "base/files.h"

namespace kvmpt::perfdata {

// Buffered reading from a file or a pipe.
class Input {
public:
    static constexpr u64 max_take = 256 * kib;

    explicit Input(Fd in);

    // The next `size` bytes, valid until the next call. Throws if the input ends first.
    Bytes take(u64 size) {
        if (end_ - start_ < size && !fill(size)) cut_off();
        start_ += size;
        return {&buffer_[start_ - size], size};
    }
    // The same bytes, or as many as there are, without taking them.
    Bytes peek(u64 size) {
        if (end_ - start_ < size) fill(size);
        return {&buffer_[start_], std::min(size, end_ - start_)};
    }
    std::vector<u8> take_large(u64 size);
    // A pipe can only go forward.
    void seek(u64 position);
    bool at_end() { return start_ == end_ && !fill(1); }

    [[nodiscard]] u64 position() const { return end_position_ - (end_ - start_); }
    [[nodiscard]] bool is_file() const { return is_file_; }
    [[nodiscard]] int fd() const { return in_.get(); }

private:
    bool fill(u64 size);
    [[noreturn]] static void cut_off();

    Fd in_;
    bool is_file_ = false;
    u64 size_ = 0, end_position_ = 0, read_ahead_ = max_take;
    std::vector<u8> buffer_;
    size_t start_ = 0, end_ = 0;
};

}  // namespace kvmpt::perfdata
