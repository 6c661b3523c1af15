// SPDX-License-Identifier: GPL-2.0
#include "base/workload.h"

#include <sys/socket.h>
#include <sys/wait.h>

#include <array>

#include "base/error.h"

namespace kvmpt {

int exit_status_of(int wait_status) {
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

Workload::Workload(const std::vector<std::string>& command, const std::function<void()>& prepare)
    : program_(command.at(0)) {
    std::vector<char*> arguments(command.size() + 1);
    for (size_t i = 0; i < command.size(); ++i)
        arguments[i] = const_cast<char*>(command[i].c_str());
    std::array<int, 2> ends{};
    check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "start {}", program_);
    link_ = Fd(ends[0]);
    const Fd childs_end(ends[1]);
    pid_ = check(fork(), "start {}", program_);
    if (pid_) return;
    // The rest runs in the child.

    close(link_.get());
    prepare();
    // If set-up fails, the parent closes the link without a word.
    if (char go = 0; read(childs_end.get(), &go, 1) == 1) {
        execvp(arguments[0], arguments.data());
        (void)write_all(childs_end.get(), bytes_of(errno));
    }
    _exit(127);
}

void Workload::release() { send(link_.get(), "", 1, MSG_NOSIGNAL); }

void Workload::confirm() {
    if (int error = 0; read(link_.get(), &error, sizeof(error)) > 0)
        throw Error("cannot run {}: {}\nCheck its name, and that it is on root's PATH.", program_,
                    strerror(error));
}

std::optional<int> Workload::status() {
    if (int raw = 0; !status_ && waitpid(pid_, &raw, WNOHANG) > 0) status_ = exit_status_of(raw);
    return status_;
}

void Workload::terminate() {
    constexpr int patience_ms = 5000;
    if (!status()) kill(pid_, SIGTERM);
    for (int waited = 0; waited < patience_ms && !status(); waited += 10) usleep(10'000);
}

}  // namespace kvmpt
