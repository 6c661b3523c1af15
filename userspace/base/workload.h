// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <functional>
#include <vector>

#include "base/files.h"

namespace kvmpt {

// A shell's view of a wait status.
int exit_status_of(int wait_status);

// A child process that runs its command only when told to. Create it before any other descriptor
// or thread, and before signals are blocked.
class Workload {
public:
    // `prepare` runs in the child.
    Workload(const std::vector<std::string>& command, const std::function<void()>& prepare);

    [[nodiscard]] pid_t pid() const { return pid_; }
    void release();
    // Throws if the command cannot be run. Returns once it is running.
    void confirm();
    // Empty while it runs.
    std::optional<int> status();
    void terminate();

private:
    std::string program_;
    pid_t pid_ = 0;
    Fd link_;
    std::optional<int> status_;
};

}  // namespace kvmpt
