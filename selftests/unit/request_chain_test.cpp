// SPDX-License-Identifier: GPL-2.0
// From the thread that a guest's request waits for to its root cause.
#include "chains.h"

namespace kvmpt {
namespace {

using testing::StartsWith;

class RequestChains : public Chains {
protected:
    void wait_for(IoWait::On on, const char* name, u32 tid) {
        request = {"vda", "image", "write", {{on, name, pid_of(tid), tid, {1000, 5000}}}};
    }

    // As a script does that sleeps, and then thaws or resumes something.
    void be_woken_by_bystander(u32 tid) {
        sleep(bystander, 900);
        wake(bystander, 4900, 0, PROBE_BY_TIMER);
        wake(tid, 5000, bystander);
    }
};

TEST_F(RequestChains, EndAtTheDiskWhoeverWakesItsThread) {
    wait_for(IoWait::On::thread, "sda", first);
    sleep(first, 1000, PROBE_ASLEEP_FOR_IO);
    be_woken_by_bystander(first);
    EXPECT_EQ(told(), "disk: waiting for disk sda, for a write of vda on image");
}

TEST_F(RequestChains, EndAtAFrozenFileSystemThatOnlyAStackShows) {
    wait_for(IoWait::On::thread, "sda", first);
    probes.functions[1] = "percpu_rwsem_wait";
    sleep(first, 1000);
    take_stack(first, 5000, 1);
    be_woken_by_bystander(first);
    EXPECT_THAT(told(), StartsWith("frozen_files: "));
}

TEST_F(RequestChains, EndAtAServerWhoseFirstThreadOnlyWaitsForClients) {
    wait_for(IoWait::On::server, "nbd://store", first);
    sleep(first, 1000);
    be_woken_by_bystander(first);
    EXPECT_THAT(told(), StartsWith("server: waiting for the server of nbd://store"));
}

// As a runtime's timer thread does.
TEST_F(RequestChains, EndAtAServerWhoseThreadsOnlyWakeEachOther) {
    wait_for(IoWait::On::server, "nbd://store", first);
    sleep(first, 1000);
    sleep(third, 1000);
    wake(third, 4990, 0, PROBE_BY_TIMER);
    wake(first, 5000, third);
    EXPECT_THAT(told(), StartsWith("server: waiting for the server of nbd://store"));
}

TEST_F(RequestChains, GoOnToAServersOwnWorker) {
    wait_for(IoWait::On::server, "nbd://store", first);
    sleep(first, 1000);
    switch_on(third, 1000, 0, PROBE_READY, third);
    wake(first, 5000, third);
    EXPECT_THAT(roots(5000), testing::ElementsAre(has(Root::running, third, 4000)));
}

}  // namespace
}  // namespace kvmpt
