// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

namespace kvmpt {

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i64 = int64_t;
using Bytes = std::span<const u8>;

// Times are nanoseconds on perf's clock, unless a name says TSC.
constexpr u64 microsecond = 1000, millisecond = 1000 * microsecond, second = 1000 * millisecond;
constexpr u64 forever = UINT64_MAX;
constexpr u64 kib = 1024, mib = 1024 * kib, gib = 1024 * mib;
constexpr u64 page_size = 4 * kib;
constexpr u32 max_cpus = 8192;

template <typename T>
Bytes bytes_of(const T& value) {
    return {reinterpret_cast<const u8*>(&value), sizeof(value)};
}

inline Bytes as_bytes(std::string_view text) {
    return {reinterpret_cast<const u8*>(text.data()), text.size()};
}

inline std::string_view as_text(Bytes bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

template <typename Map>
const Map::mapped_type& find_or_empty(const Map& map, const typename Map::key_type& key) {
    static const typename Map::mapped_type empty{};
    const auto found = map.find(key);
    return found == map.end() ? empty : found->second;
}

constexpr u64 round_up(u64 value, u64 unit) { return (value + unit - 1) / unit * unit; }
constexpr bool is_kernel_address(u64 address) { return address >> 63; }

}  // namespace kvmpt
