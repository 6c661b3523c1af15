// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "sources/exits/live_source.h"
#include "sources/io/turns.h"
#include "sources/io/watched_vm.h"

namespace kvmpt {

// The I/O of this host's VMs.
class LiveIo : public IoSource {
public:
    // `exits` has the clock, and knows the vCPUs' threads.
    LiveIo(IoProbes& probes, u64 threshold, LiveSource& exits, Losses& losses);

    void add(const Vm& vm) override;
    std::vector<IoSample> sample(const std::set<u32>& suspects) override;
    DiskRows take_counts() override;
    std::vector<UnseenIo> take_unseen() override { return std::exchange(unseen_, {}); }

private:
    void do_chores(u64 now);
    // Returns whether all searches are over.
    bool search();
    void remove(u32 pid);
    void read_requests(u64 now);
    void count();

    IoProbes& probes_;
    u64 period_;
    LiveSource& exits_;
    Losses& losses_;
    ClockMap clock_;
    VhostProbe vhost_;
    std::map<u32, WatchedVm> vms_;  // by pid
    Turns turns_;
    std::multimap<u32, io_request> requests_;  // the old ones, by pid
    u64 rests_until_ = 0;
    bool has_searches_ = false;
    std::vector<IoSample> replaced_;  // the ends of VMs whose pids others have
    DiskRows counts_;
    std::vector<UnseenIo> unseen_;
    Periodic sample_timer_, suspect_timer_{10 * millisecond}, chore_timer_{1 * second};
};

}  // namespace kvmpt
