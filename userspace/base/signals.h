// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <sys/signalfd.h>

#include <csignal>

#include "base/error.h"
#include "base/files.h"

namespace kvmpt {

// Takes signals through a descriptor. Create it before any thread.
class Signals {
public:
    explicit Signals(std::initializer_list<int> numbers) {
        sigset_t set;
        sigemptyset(&set);
        for (const int number : numbers) {
            struct sigaction action{};
            // nohup has made it ignored.
            if (number == SIGHUP && sigaction(number, nullptr, &action) == 0 &&
                action.sa_handler == SIG_IGN)
                continue;
            sigaddset(&set, number);
        }
        sigprocmask(SIG_BLOCK, &set, nullptr);
        file_ = Fd(check(signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC), "watch for signals"));
    }

    [[nodiscard]] int fd() const { return file_.get(); }
    [[nodiscard]] std::optional<signalfd_siginfo> next() const {
        signalfd_siginfo info{};
        return read(fd(), &info, sizeof(info)) > 0 ? std::optional(info) : std::nullopt;
    }

private:
    Fd file_;
};

}  // namespace kvmpt
