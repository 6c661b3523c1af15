// SPDX-License-Identifier: GPL-2.0
// What ends a wait is not its cause, be the wait too short for anybody to look into it.
#include "chains.h"
#include "sources/kernel/names.h"
#include "sources/kernel/waits/loads.h"

namespace kvmpt {
namespace {

using testing::HasSubstr;
using testing::StartsWith;
using testing::UnorderedElementsAre;

constexpr u32 stranger = 300, other_stranger = 301;
constexpr u64 end_of_stall = 1000 + 40 * millisecond, kernel_function = 0x5000;

class Blockers : public Chains {
protected:
    Blockers() { phase = Phase::blocked; }

    void sleep_until_timer_in(const char* function, u8 state = PROBE_ASLEEP) {
        probes.functions[kernel_function] = function;
        sleep(vcpu, 1000, state);
        take_stack(vcpu, end_of_stall, kernel_function);
        wake(vcpu, end_of_stall, 0, PROBE_BY_TIMER);
    }

    // Of the thread's present sleep.
    void sight(u32 tid, u64 time, const Blocker& blocker) {
        probes.sightings.push_back(
            {{Resource::Kind::thread, tid, pid_of(tid)},
             {time, 0, ThreadState(sleeps[tid].first), switches[tid], {}, blocker}});
    }

    void wait_for_disk_that_takes(u64 time) {
        sleep(vcpu, 1000, PROBE_ASLEEP_FOR_IO);
        wake(vcpu, end_of_stall, 0, PROBE_BY_DISK, false);
        probes.events.back().other_pid = time / microsecond;
        switch_on(vcpu, end_of_stall, 0, PROBE_READY, vcpu);
    }

    // As a script does, between two commands.
    void end_sleep_after_own(u32 waker) {
        sleep(waker, 900);
        wake(waker, end_of_stall - 10, 0, PROBE_BY_TIMER);
        wake(vcpu, end_of_stall, waker);
    }
};

TEST_F(Blockers, TimeoutIsNoSleep) {
    sleep_until_timer_in("unix_stream_read_generic");
    EXPECT_THAT(told(end_of_stall), StartsWith("timeout: waiting until a timeout"));
}

TEST_F(Blockers, DirtyLimitIsNoSleep) {
    sleep_until_timer_in("balance_dirty_pages", PROBE_ASLEEP_FOR_IO);
    EXPECT_EQ(told(end_of_stall), "dirty_limit: throttled at the dirty page limit");
}

TEST_F(Blockers, IoControllerIsNoDisk) {
    sleep_until_timer_in("ioc_rqos_throttle", PROBE_ASLEEP_FOR_IO);
    EXPECT_THAT(told(end_of_stall), StartsWith("io_limit: throttled by the io.weight"));
}

TEST_F(Blockers, OneChanceLookDecidesNothing) {
    sleep(vcpu, 1000, PROBE_ASLEEP_FOR_IO);
    sight(vcpu, 2000, {});
    sight(vcpu, 30 * millisecond, {});
    sight(vcpu, 31 * millisecond, {Blocker::Kind::io_limit, "/web1"});
    EXPECT_EQ(told(end_of_stall, true), "asleep: still waiting for a disk");
}

TEST_F(Blockers, LastReaderMakesNoDeadlock) {
    sleep(vcpu, 1000, PROBE_ASLEEP_ON_KERNEL_LOCK, big_lock);
    sight(vcpu, 2000, {Blocker::Kind::kernel_lock, "mmap_lock", last_reader, {}, vcpu, vmm});
    EXPECT_EQ(told(end_of_stall, true), "asleep: still on mmap_lock, whose holder is unknown");
}

TEST_F(Blockers, RequestToAnotherHostHasItsAddress) {
    request = SlowIo{
        "vda", "nbd://san", "", {{IoWait::On::server, "nbd://san", 0, 0, {1000, end_of_stall}, 7}}};
    probes.sightings.push_back(
        {{Resource::Kind::file, 7, vmm},
         {.time = 2000, .blocker = {Blocker::Kind::tcp, "192.0.2.7:10809", tcp_unacknowledged}}});
    EXPECT_EQ(told(end_of_stall),
              "network: waiting for TCP peer 192.0.2.7:10809, which has not acknowledged what was "
              "sent, for a "
              "request to vda on nbd://san");
}

TEST_F(Blockers, ThawerIsNotFollowed) {
    sleep(vcpu, 1000, PROBE_ASLEEP_ON_FROZEN_FILES, 8);
    end_sleep_after_own(stranger);
    EXPECT_THAT(told(end_of_stall), StartsWith("frozen_files: waiting for the frozen file system"));
    EXPECT_TRUE(diagnosis.evidence.chain->hops.at(0).behind.empty());
}

TEST_F(Blockers, IdleWakerOfIoIsNotBlamed) {
    sleep(vcpu, 1000, PROBE_ASLEEP_FOR_IO);
    end_sleep_after_own(stranger);
    EXPECT_EQ(told(end_of_stall), "asleep: waiting for a disk");
}

TEST_F(Blockers, DiskThatHadTheRequestIsBlamed) {
    wait_for_disk_that_takes(39 * millisecond);
    EXPECT_EQ(told(end_of_stall), "disk: waiting for disk sda");
}

TEST_F(Blockers, PromptDiskIsNotBlamed) {
    wait_for_disk_that_takes(100 * microsecond);
    EXPECT_EQ(told(end_of_stall),
              "asleep: waiting for I/O that was held before it came to its disk");
}

// The first holder hands the lock to a waiter that is before the vCPU.
TEST_F(Blockers, EachHolderOfAKernelLockHasItsOwnTime) {
    probes.functions[big_lock] = "mmap_lock";
    sleep(other_stranger, 900, PROBE_ASLEEP_ON_KERNEL_LOCK, big_lock);
    see(stranger, 950, PROBE_RUNNING);
    sleep(vcpu, 1000, PROBE_ASLEEP_ON_KERNEL_LOCK, big_lock);
    wake(other_stranger, 4000, stranger);
    wake(vcpu, 5000, other_stranger);
    EXPECT_THAT(roots(5000),
                testing::UnorderedElementsAre(has(Root::running, stranger, 3000),
                                              has(Root::running, other_stranger, 1000)));
    EXPECT_THAT(story_of(diagnosis).text, HasSubstr("with mmap_lock held"));
    EXPECT_THAT(note, testing::Not(HasSubstr("," + std::to_string(big_lock) + "]")));
}

TEST_F(Blockers, WhatWasSeenLongestCounts) {
    sleep(vcpu, 1000, PROBE_ASLEEP_FOR_IO);
    sight(vcpu, 2000, {Blocker::Kind::disk, "sda"});
    sight(vcpu, 30 * millisecond, {Blocker::Kind::disk_queue, "sda", "", {stranger, "backup"}});
    sight(vcpu, 31 * millisecond, {Blocker::Kind::disk, "sda"});
    wake(vcpu, end_of_stall, 0, PROBE_BY_DISK);
    EXPECT_EQ(told(end_of_stall),
              "disk_queue: waiting for disk sda, whose queue backup (pid 300) filled");
}

TEST_F(Blockers, VmThatFillsAQueueIsNamed) {
    facts.vms[2] = {.serial = 2, .pid = stranger, .name = "db2"};
    sleep(vcpu, 1000, PROBE_ASLEEP_FOR_IO);
    sight(vcpu, 2000, {Blocker::Kind::disk_queue, "sda", "", {stranger, "qemu"}});
    EXPECT_THAT(told(end_of_stall, true), HasSubstr("whose queue VM db2"));
}

// Its first thread may read its console for ever, while another should answer.
TEST_F(Blockers, IdleThreadOfAPeerLeadsNowhere) {
    sleep(vcpu, 1000);
    sleep(stranger, 900);
    see(other_stranger, 900, PROBE_RUNNING);
    sight(vcpu, 2000,
          {Blocker::Kind::unix_socket, "/run/tpm", "", {stranger}, stranger, stranger, true});
    sight(stranger, 2000,
          {Blocker::Kind::pipe, "", "", {other_stranger}, other_stranger, other_stranger});
    EXPECT_EQ(told(end_of_stall, true),
              "peer: waiting on Unix socket /run/tpm, where a task (tid 300) was asleep");
}

TEST_F(Blockers, NiceValueIsThatOfTheWait) {
    const auto tell_priority = [&](u64 time, u32 priority) {
        probes.events.push_back(
            {.time = time, .tid = vcpu, .pid = vmm, .detail = priority, .type = PROBE_IN_GROUP});
    };
    switch_on(vcpu, 1000, vcpu, PROBE_READY, stranger);
    tell_priority(2000, 139);
    tell_priority(end_of_stall - 10, 120);
    switch_on(vcpu, end_of_stall, stranger, PROBE_READY, vcpu);
    EXPECT_EQ(told(end_of_stall),
              "neighbour: waiting for a CPU behind a task (tid 300), as it runs at nice 19");
}

TEST_F(Blockers, StormOfFaultsIsToldByItsSamples) {
    constexpr u32 nested_page_fault = 0x400;
    phase = Phase::kvm;
    storm = Reason{nested_page_fault, isa_svm};
    probes.functions = {{10, "asm_sysvec_apic_timer_interrupt"}, {20, "fast_page_fault"}};
    switch_on(vcpu, 100, 0, PROBE_READY, vcpu);
    for (u64 time = 2000; time < end_of_stall; time += millisecond)
        probes.stacks.push_back({{.type = PROBE_SAMPLE,
                                  .tid = vcpu,
                                  .kernel_frames = 2,
                                  .time = time,
                                  .kernel = {10, 20}}});
    EXPECT_EQ(told(end_of_stall),
              "memory_faults: logging the guest's writes to its memory, in 100 npf exits");
}

TEST_F(Blockers, SoftirqIsNotTheTaskThatItInterrupts) {
    phase = Phase::waiting;
    probes.functions = {
        {5, "asm_sysvec_apic_timer_interrupt"}, {10, "net_rx_action"}, {20, "compute"}};
    switch_on(vcpu, 1000, vcpu, PROBE_READY, bystander);
    for (u64 count = 1; count <= 40; ++count)
        probes.stacks.push_back({{.type = PROBE_SAMPLE,
                                  .tid = bystander,
                                  .kernel_frames = 2,
                                  .time = 1000 + count * millisecond,
                                  .kernel = {5, count % 20 ? 10U : 20U}}});
    switch_on(vcpu, end_of_stall, bystander, PROBE_READY, vcpu);
    EXPECT_THAT(roots(end_of_stall),
                UnorderedElementsAre(has(Root::softirq, 0, 38 * millisecond),
                                     has(Root::neighbour, bystander, 2 * millisecond)));
    const Story story = story_of(diagnosis);
    ASSERT_EQ(story.chain.size(), 2);
    EXPECT_EQ(story.chain[1].text, "the NET_RX softirq had the CPU, in net_rx_action");
}

TEST(Loads, OnlyTwoThirdsMakeACulprit) {
    const u64 now = monotonic_now();
    const auto heaviest = [&](const std::vector<probe_load>& loads) {
        return heaviest_load(loads, 1, 63, vmm, 10);
    };
    EXPECT_EQ(heaviest({{1, 70, now, {5, "a"}}, {1, 30, now, {6, "b"}}}), (Actor{5, "a"}));
    EXPECT_EQ(heaviest({{1, 60, now, {5, "a"}}, {1, 40, now, {6, "b"}}}), Actor());
    EXPECT_EQ(heaviest({{1, 40, now, {5, "a"}}, {1, 40, now, {6, "a"}}}), (Actor{0, "a"}));
    EXPECT_EQ(heaviest({{1, 40, now, {5, "a"}}, {1, 40, now, {vmm, "a"}}}), Actor());
    EXPECT_EQ(heaviest({{1, 9, now, {5, "a"}}, {2, 99, now, {6, "b"}}}), Actor());
}

TEST(DiskNames, PathOfMultipathNvmeHasItsDisksName) {
    const u32 absent = device_number(4000, 2);
    EXPECT_EQ(disk_name(absent, std::array{probe_disk{.number = absent, .name = "nvme10c11n12"}}),
              "nvme10n12");
    EXPECT_EQ(disk_name(absent, std::array{probe_disk{.number = absent, .name = "sdc"}}), "sdc");
    EXPECT_EQ(disk_name(absent), "4000:2");
}

}  // namespace
}  // namespace kvmpt
