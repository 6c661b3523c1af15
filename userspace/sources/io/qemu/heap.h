// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/types.h"

namespace kvmpt::qemu {

// A running QEMU's own memory. It changes as it is read, so any pointer may be stale.
class Heap {
public:
    using Read = std::function<bool(u64 address, std::span<u8> into)>;

    explicit Heap(Read read) : read_(std::move(read)) {}

    // These three give zeros for what cannot be read.
    template <typename T>
    [[nodiscard]] std::vector<T> array(u64 address, size_t count) const {
        std::vector<T> items(count);
        if (!read_(address, {reinterpret_cast<u8*>(items.data()), count * sizeof(T)}))
            return std::vector<T>(count);
        return items;
    }
    [[nodiscard]] u64 word(u64 address) const { return array<u64>(address, 1)[0]; }
    [[nodiscard]] u32 number(u64 address) const { return array<u32>(address, 1)[0]; }
    // Up to the end of what can be read.
    [[nodiscard]] std::vector<u64> words(u64 address, size_t size) const;
    // Empty unless it is printable ASCII, and ends soon.
    [[nodiscard]] std::string text(u64 address) const;

private:
    Read read_;
};

// Whether it could be an object that malloc() gave.
constexpr bool is_pointer(u64 word) {
    return word > mib && word % sizeof(u64) == 0 && !(word >> 47);
}

}  // namespace kvmpt::qemu
