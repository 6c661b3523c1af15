// SPDX-License-Identifier: GPL-2.0
// Reading and building little-endian binary data.
#pragma once

#include <vector>

#include "base/error.h"
#include "base/types.h"

namespace kvmpt {

// Never reads past its bytes: it throws instead.
class Parser {
public:
    explicit Parser(Bytes bytes) : rest_(bytes) {}

    Bytes take(u64 size) {
        if (size > rest_.size()) overrun();
        const Bytes part = rest_.first(size);
        rest_ = rest_.subspan(size);
        return part;
    }

    Bytes take(u64 count, u64 size) {
        if (count > rest_.size()) overrun();
        return take(count * size);
    }

    template <typename T>
    T get() {
        T value;
        memcpy(&value, take(sizeof(T)).data(), sizeof(T));
        return value;
    }

    // Text up to a NUL or the end.
    std::string_view text() {
        const std::string_view all = as_text(rest_), text = all.substr(0, all.find('\0'));
        take(std::min(text.size() + 1, all.size()));
        return text;
    }

    [[nodiscard]] Bytes rest() const { return rest_; }

private:
    [[noreturn]] static void overrun() {
        throw Corruption("it is corrupt: a field runs past the end of its record");
    }

    Bytes rest_;
};

class Builder {
public:
    Builder& append(Bytes bytes) {
        bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
        return *this;
    }

    template <typename... T>
    Builder& put(const T&... values) {
        (append(bytes_of(values)), ...);
        return *this;
    }

    // With its NUL.
    Builder& text(std::string_view text) { return append(as_bytes(text)).put(u8(0)); }

    Builder& align(u64 unit = 8) {
        bytes_.resize(round_up(bytes_.size(), unit));
        return *this;
    }

    [[nodiscard]] const std::vector<u8>& bytes() const { return bytes_; }

private:
    std::vector<u8> bytes_;
};

}  // namespace kvmpt
