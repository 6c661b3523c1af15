// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "detect/io/queue_age.h"

namespace kvmpt {

// The oldest request that a device's guest waits for, or one that has just ended.
struct WaitingRequest {
    std::string key;  // tells a VM's devices apart
    Interval when;    // it ends at `forever` unless it has ended
    bool is_of_nic = false;
    SlowIo io;                  // its waits are where it is, or was; none if the sample cannot tell
    bool may_be_older = false;  // it was there when its queue was found
};

// Joins one VM's three kinds of evidence: its queues, its requests to the host, and its threads.
class WaitingRequests {
public:
    explicit WaitingRequests(u64 period) : period_(period) {}

    // Those that have ended come first, in order.
    std::vector<WaitingRequest> take(const IoSample& sample);

private:
    struct Device {
        std::vector<QueueAge> queues;
        u64 first_seen = 0, empty_at = 0, moved_at = 0;
        u64 finished = 0;
    };
    struct Thread {
        IoThread now;
        u64 busy_since = forever;   // it has not been seen idle since
        u64 stuck_since = forever;  // nor has it run since
    };
    // A request's place among the guest's disks.
    struct Place {
        const VirtualDevice* device = nullptr;
        const VirtualDisk* disk = nullptr;
        bool is_copy = false;
    };

    void update_threads(const IoSample& sample);
    void update_devices(const IoSample& sample);
    static Place place_of(const HostRequest& request, const IoSample& sample);
    [[nodiscard]] bool is_awaited(const HostRequest& request, const IoSample& sample) const;
    [[nodiscard]] WaitingRequest from_request(const HostRequest& request,
                                              const IoSample& sample) const;
    [[nodiscard]] std::optional<WaitingRequest> from_queues(const VirtualDevice& device,
                                                            const IoSample& sample) const;
    void add_from_threads(const IoSample& sample, std::vector<WaitingRequest>& found) const;
    [[nodiscard]] std::optional<IoWait> stuck_server_of(u64 moved_at, u64 now) const;
    [[nodiscard]] std::optional<IoWait> busy_loop_since(u64 time, u64 moved_at) const;
    [[nodiscard]] std::vector<IoWait> waits_of(const HostRequest& request,
                                               const IoSample& sample) const;

    u64 period_;
    std::map<std::string, Device> devices_;  // by key
    std::map<u32, Thread> threads_;
    u64 kicked_since_ = forever;
};

}  // namespace kvmpt
