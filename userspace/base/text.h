// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <vector>

#include "base/types.h"

namespace kvmpt {

// Escapes what a terminal would act on, and bytes that are not UTF-8.
std::string printable(std::string_view text);
// Printable, and cut or padded to exactly `columns`.
std::string fit(std::string_view text, size_t columns);
// Printable, and cut to `columns` unless that is 0.
std::string clipped(std::string_view text, size_t columns);
// Printable, and broken after commas, or else at spaces, unless `width` is 0.
std::string wrapped(std::string_view text, size_t width);
size_t width_of(std::string_view text);

std::string_view trim(std::string_view text);
std::string_view without_byte_order_mark(std::string_view text);
std::string lower(std::string_view text);
// The non-empty runs between any of `separators`.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

inline bool contains(std::string_view text, std::string_view part) {
    return text.find(part) != std::string_view::npos;
}

inline std::optional<u64> to_number(std::string_view text, int base = 10) {
    u64 value = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
    return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

// "1 exit", "12,345 exits".
std::string count_of(u64 count, std::string_view noun);
std::string grouped(u64 number);

std::string to_hex(Bytes bytes);
std::vector<u8> from_hex(std::string_view hex);

}  // namespace kvmpt
