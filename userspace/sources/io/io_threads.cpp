// SPDX-License-Identifier: GPL-2.0
#include "sources/io/io_threads.h"

#include <sys/syscall.h>

namespace kvmpt {
namespace {

using Role = IoThread::Role;
using State = IoThread::State;

bool is_kernels_worker(const io_thread& thread) { return thread.kind >= IO_URING_WORKER; }

bool waits_for_events(const io_thread& thread) {
    constexpr std::array calls{SYS_poll,         SYS_ppoll,        SYS_select,
                               SYS_pselect6,     SYS_epoll_wait,   SYS_epoll_pwait,
                               SYS_epoll_pwait2, SYS_io_getevents, SYS_io_uring_enter};
    return thread.state == IO_ASLEEP && !is_kernels_worker(thread) &&
           std::ranges::count(calls, thread.call);
}

}  // namespace

const char* IoThreads::operation_of(const io_thread& thread) const {
    if (is_kernels_worker(thread)) return nullptr;
    // QEMU has these calls for all but its disks, and others have them for their eventfds too.
    const bool may_be_plain = !is_qemu_ && thread.state == IO_ASLEEP_HARD;
    switch (thread.call) {
        case SYS_pread64:
        case SYS_preadv:
        case SYS_preadv2: return "read";
        case SYS_pwrite64:
        case SYS_pwritev:
        case SYS_pwritev2:
        case SYS_fallocate: return "write";
        case SYS_fsync:
        case SYS_fdatasync: return "flush";
        // As to zero or discard blocks.
        case SYS_ioctl: return thread.state == IO_ASLEEP_HARD ? "write" : nullptr;
        case SYS_read:
        case SYS_readv: return may_be_plain ? "read" : nullptr;
        case SYS_write:
        case SYS_writev: return may_be_plain ? "write" : nullptr;
        default: return nullptr;
    }
}

std::optional<Role> IoThreads::role_of(const io_thread& thread) const {
    if (thread.kind == IO_VHOST_WORKER) return Role::vhost;
    if (waits_for_events(thread) || (is_qemu_ && thread.tid == thread.pid)) return Role::event_loop;
    if (const auto known = roles_.find(thread.tid);
        known != roles_.end() && known->second != Role::fresh)
        return known->second;
    if (thread.kind != IO_PLAIN || (operation_of(thread) && thread.call != SYS_ioctl))
        return Role::worker;
    if (!thread.switches && thread.state == IO_READY) return Role::fresh;
    return {};
}

State IoThreads::state_of(const io_thread& thread, Role role) const {
    switch (thread.state) {
        case IO_RUNNING: return State::running;
        case IO_READY: return State::ready;
        case IO_STOPPED: return State::stopped;
        case IO_ASLEEP_HARD: return State::blocked;
        default: break;
    }
    const bool is_idle =
        role == Role::event_loop ? waits_for_events(thread) : !operation_of(thread);
    return is_idle ? State::idle : State::blocked;
}

std::vector<IoThread> IoThreads::take(std::span<const io_thread> threads) {
    std::vector<IoThread> serving;
    for (const io_thread& thread : threads)
        if (const std::optional<Role> role = role_of(thread))
            serving.push_back(
                {thread.pid, thread.tid, *role, state_of(thread, *role), thread.switches});
    roles_.clear();
    for (const IoThread& thread : serving) roles_[thread.tid] = thread.role;
    return serving;
}

}  // namespace kvmpt
