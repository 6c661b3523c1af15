// SPDX-License-Identifier: GPL-2.0
#include "sources/io/vhost_probe.h"

#include "sources/bpf_tools.h"

// It needs the types above.
#include <vhost.skel.h>

namespace kvmpt {

VhostProbe::Program VhostProbe::load() { return {vhost_bpf__open_and_load(), vhost_bpf__destroy}; }

bool VhostProbe::is_ready() {
    if (!program_.valid()) program_ = std::async(std::launch::async, load);
    return program_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

std::optional<io_vhost_queue> VhostProbe::queue_of(u64 eventfd) {
    const Program& program = program_.get();
    if (!program) return {};
    program->bss->eventfd = eventfd;
    if (!run_bpf(program->progs.describe_kick)) return {};
    return program->bss->answer;
}

}  // namespace kvmpt
