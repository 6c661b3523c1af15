// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <sys/resource.h>

#include <csignal>

namespace kvmpt {

// While it lasts, no file of this process can be written.
class FullDisk {
public:
    FullDisk() : handler_(signal(SIGXFSZ, SIG_IGN)) {
        getrlimit(RLIMIT_FSIZE, &usual_);
        const rlimit none{0, usual_.rlim_max};
        setrlimit(RLIMIT_FSIZE, &none);
    }
    FullDisk(const FullDisk&) = delete;
    ~FullDisk() {
        setrlimit(RLIMIT_FSIZE, &usual_);
        signal(SIGXFSZ, handler_);
    }

private:
    sighandler_t handler_;
    rlimit usual_{};
};

}  // namespace kvmpt
