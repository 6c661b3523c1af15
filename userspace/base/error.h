// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <cstring>
#include <stdexcept>

namespace kvmpt {

// A failure to show to the user. Its text names the cause, and the remedy if there is one.
class Error : public std::runtime_error {
public:
    template <typename... Args>
    explicit Error(fmt::format_string<Args...> format, Args&&... args)
        : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// A file's bytes are not what was written. The rest of the file may still be good.
class Corruption : public Error {
public:
    using Error::Error;
};

// Passes on the result of a system call, or throws "cannot ...: " and errno's text.
template <typename Result, typename... Args>
Result check(Result result, fmt::format_string<Args...> action, Args&&... args) {
    if (result >= 0) return result;
    const int number = errno;
    throw Error("cannot {}: {}", fmt::format(action, std::forward<Args>(args)...),
                strerror(number));
}

}  // namespace kvmpt
