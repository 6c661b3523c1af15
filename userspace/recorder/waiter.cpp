// SPDX-License-Identifier: GPL-2.0
#include "recorder/waiter.h"

#include <sys/epoll.h>
#include <sys/syscall.h>

#include <array>

namespace kvmpt {

Waiter::Waiter(const std::set<u32>& pids)
    : epoll_(check(epoll_create1(EPOLL_CLOEXEC), "create an epoll descriptor")) {
    watch(signals_.fd());
    for (const u32 pid : pids) {
        Fd process(int(check(syscall(SYS_pidfd_open, pid, 0), "watch process {}", pid)));
        const int fd = process.get();
        watch(fd);
        targets_[fd] = std::move(process);
    }
}

void Waiter::watch(int fd) {
    epoll_event event{EPOLLIN | EPOLLET, {.fd = fd}};
    check(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event), "watch a descriptor");
}

void Waiter::wait(u64 longest) {
    std::array<epoll_event, 64> ready;
    const int count =
        epoll_wait(epoll_.get(), ready.data(), ready.size(), int(longest / millisecond));
    for (const epoll_event& event : std::span(ready).first(std::max(count, 0))) {
        if (targets_.erase(event.data.fd) && targets_.empty()) was_told_to_stop_ = true;
        if (event.data.fd != signals_.fd()) continue;
        while (const auto signal = signals_.next()) {
            if (signal->ssi_signo == SIGUSR2)
                wants_snapshot_ = true;
            else
                was_told_to_stop_ = true;
        }
    }
}

}  // namespace kvmpt
