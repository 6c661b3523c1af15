// SPDX-License-Identifier: GPL-2.0
#include "base/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace kvmpt {

std::string printable(std::string_view text) {
    std::string out;
    const std::string quoted = fmt::format("{:?}", text);
    // Quotes and backslashes need no escape outside a string literal.
    for (size_t i = 1; i + 1 < quoted.size(); ++i) {
        if (quoted[i] == '\\' && (quoted[i + 1] == '"' || quoted[i + 1] == '\\')) ++i;
        out += quoted[i];
    }
    return out;
}

size_t width_of(std::string_view text) {
    const size_t room = 2 * text.size();
    return room - (fmt::formatted_size("{:<{}}", text, room) - text.size());
}

std::string fit(std::string_view text, size_t columns) {
    std::string out = printable(text);
    if (width_of(out) > columns) {
        size_t length = columns;
        while (length && width_of(out) >= columns) out = fmt::format("{:.{}}", out, --length);
        out += '~';
    }
    return fmt::format("{:<{}}", out, columns);
}

std::string clipped(std::string_view text, size_t columns) {
    const std::string shown = printable(text);
    return columns && width_of(shown) > columns ? fit(text, columns) : shown;
}

std::string wrapped(std::string_view text, size_t width) {
    constexpr size_t shortest_line = 16;
    std::string whole = printable(text);
    if (width <= shortest_line || width_of(whole) <= width) return whole;
    const size_t comma = whole.rfind(", ", width - 1);
    const size_t cut =
        comma != std::string::npos && comma > shortest_line ? comma + 1 : whole.rfind(' ', width);
    if (cut == std::string::npos || cut <= shortest_line) return whole;
    return whole.substr(0, cut) + "\n" + wrapped("   " + whole.substr(cut), width);
}

std::string_view trim(std::string_view text) {
    constexpr std::string_view blanks = " \t\r\n";
    text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
    return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::string_view without_byte_order_mark(std::string_view text) {
    constexpr std::string_view mark = "\ufeff";
    return text.starts_with(mark) ? text.substr(mark.size()) : text;
}

std::string lower(std::string_view text) {
    std::string out(text);
    for (char& letter : out) letter = char(tolower(u8(letter)));
    return out;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
    std::vector<std::string_view> parts;
    for (size_t start = 0; start < text.size();) {
        const size_t end = std::min(separators.size() == 1 ? text.find(separators[0], start)
                                                           : text.find_first_of(separators, start),
                                    text.size());
        if (end > start) parts.push_back(text.substr(start, end - start));
        start = end + 1;
    }
    return parts;
}

std::string grouped(u64 number) { return fmt::format("{}", fmt::group_digits(number)); }

std::string count_of(u64 count, std::string_view noun) {
    return fmt::format("{} {}{}", grouped(count), noun, count == 1 ? "" : "s");
}

std::string to_hex(Bytes bytes) { return fmt::format("{:02x}", fmt::join(bytes, "")); }

std::vector<u8> from_hex(std::string_view hex) {
    std::vector<u8> bytes;
    for (size_t i = 0; i + 1 < hex.size(); i += 2)
        bytes.push_back(to_number(hex.substr(i, 2), 16).value_or(0));
    return bytes;
}

}  // namespace kvmpt
