// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <future>
#include <optional>

#include "base/types.h"
#include "sources/io/bpf/records.h"

struct vhost_bpf;

namespace kvmpt {

// Asks the kernel whose queue a vhost worker serves.
class VhostProbe {
public:
    // The first call begins to load it, which takes too long for a poll. Call it only once there is
    // a worker.
    bool is_ready();
    // Nothing unless vhost waits on that kick.
    std::optional<io_vhost_queue> queue_of(u64 eventfd);

private:
    using Program = std::shared_ptr<vhost_bpf>;

    static Program load();

    std::shared_future<Program> program_;  // null if the kernel has refused it
};

}  // namespace kvmpt
