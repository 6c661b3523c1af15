// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <fmt/core.h>

#include <string>

#include "base/types.h"

namespace kvmpt {

// The columns of the terminal on `fd`, or 0 if it is no terminal.
size_t terminal_width(int fd);
// Bold on a terminal, unless NO_COLOR is set.
std::string emphasized(std::string_view text);

// Rewrites one line on stderr, at most five times a second, and only on a terminal.
bool status_is_due();
void show_status(std::string_view text);
void clear_status();

void print_notice(std::string_view text);

template <typename... Args>
void notice(fmt::format_string<Args...> format, Args&&... args) {
    print_notice(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace kvmpt
