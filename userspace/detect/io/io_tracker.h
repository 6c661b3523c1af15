// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <functional>
#include <set>

#include "detect/io/waiting_requests.h"
#include "model/stall.h"

namespace kvmpt {

// Turns samples of the VMs' I/O into stalls. It has no clock but theirs.
class IoTracker {
public:
    using Take = std::function<void(const Stall&)>;

    // `period` is how often a VM that is no suspect is sampled.
    IoTracker(u64 threshold, u64 period, Take on_stall)
        : threshold_(threshold), period_(period), on_stall_(std::move(on_stall)) {}

    void add(const IoSample& sample);
    // Those that may yet become stalls too.
    void visit_open(const Take& visit) const;
    // Passes on the stalls that are open.
    void finish();
    // The VMs that need a closer look, by their serials.
    [[nodiscard]] std::set<u32> suspects() const;
    // Each device that has a request waiting, with its age.
    [[nodiscard]] DiskRows oldest_requests() const;

private:
    struct Device {
        u32 id = 0;
        std::optional<Stall> open;
        bool has_ended = false;  // that one, as its request to the host shows
        u64 free_since = 0;      // the end of its last stall
    };
    struct Machine {
        WaitingRequests requests;
        u64 first_seen = 0;
        std::map<std::string, Device> devices;
    };

    void extend(Machine& machine, const WaitingRequest& request, const IoSample& sample);
    void close(Device& device, Stall::Ending ending);

    u64 threshold_, period_;
    Take on_stall_;
    std::map<u32, Machine> machines_;
    u32 last_id_ = 0;
};

}  // namespace kvmpt
