// SPDX-License-Identifier: GPL-2.0
// From the scheduler's events to root causes, with no kernel.
#include <csignal>

#include "chains.h"
#include "diagnose/follow.h"

namespace kvmpt {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;

TEST_F(Chains, GoThroughOtherProcessesToADisk) {
    sleep(300, 500, PROBE_ASLEEP_FOR_IO);
    sleep(first, 900);
    sleep(vcpu, 1000, PROBE_ASLEEP_ON_LOCK, big_lock);
    wake(300, 9000, 0, PROBE_BY_DISK);
    wake(first, 9500, 300);
    wake(vcpu, 9900, first);
    EXPECT_THAT(roots(9900),
                UnorderedElementsAre(has(Root::disk, 300, 8000), has(Root::running, 300, 500),
                                     has(Root::running, first, 400)));
}

// The last holder came late, and before that was busy with something that is not to blame.
TEST_F(Chains, ChargeEachHolderOfALockForItsOwnTime) {
    sleep(second_holder, 900, PROBE_ASLEEP_ON_LOCK, big_lock);
    sleep(vcpu, 1000, PROBE_ASLEEP_ON_LOCK, big_lock);
    sleep(third, 1000);
    wake(second_holder, 7000, first);
    wake(third, 7000, 0, PROBE_BY_TIMER);
    sleep(second_holder, 7001, PROBE_ASLEEP_ON_LOCK, big_lock);
    wake(vcpu, 8000, third);
    EXPECT_THAT(roots(8000), UnorderedElementsAre(has(Root::running, first, 6000),
                                                  has(Root::running, third, 1000)));
}

TEST_F(Chains, DoNotTakeASignalForALocksRelease) {
    sleep(vcpu, 1000, PROBE_ASLEEP_ON_LOCK, big_lock);
    wake(vcpu, 5000, third, PROBE_BY_SIGNAL);
    sleep(vcpu, 5000, PROBE_ASLEEP_ON_LOCK, big_lock);
    wake(vcpu, 6000, first);
    EXPECT_THAT(roots(6000), ElementsAre(has(Root::running, first, 5000)));
}

TEST_F(Chains, FindADeadlock) {
    sleep(first, 500, PROBE_ASLEEP_ON_LOCK, other_lock);
    sleep(vcpu, 1000, PROBE_ASLEEP_ON_LOCK, big_lock);
    find_holder(vcpu, first);
    find_holder(first, vcpu);
    EXPECT_THAT(roots(5000, true), ElementsAre(has(Root::deadlock, first, 4000)));
    EXPECT_EQ(diagnosis.evidence.chain->threads.size(), 2U);
}

TEST_F(Chains, DoNotBlameWhoKilledTheVm) {
    sleep(vcpu, 1000);
    wake(vcpu, 5000, bystander, PROBE_BY_KILL);
    EXPECT_THAT(roots(5000), ElementsAre(has(Root::asleep, vcpu, 4000)));
}

TEST_F(Chains, BlameTheCpuThatWasWaitedForAndNotTheOneThatWasGot) {
    switch_on(1, 900, 0, PROBE_READY, bystander);
    switch_on(0, 1000, vcpu, PROBE_READY, 300);
    probes.events.push_back({.time = 5000, .tid = vcpu, .pid = vmm, .cpu = 1, .type = PROBE_MOVE});
    switch_on(1, 5010, bystander, PROBE_READY, vcpu);
    EXPECT_THAT(roots(5010), UnorderedElementsAre(has(Root::neighbour, 300, 4000),
                                                  has(Root::neighbour, bystander, 10)));
}

TEST_F(Chains, BlameAQuotaOnlyWhileItThrottles) {
    switch_on(vcpu, 1000, vcpu, PROBE_THROTTLED, bystander);
    switch_on(vcpu, 3000, bystander, PROBE_READY, 300);
    see(vcpu, 3000, PROBE_READY);
    switch_on(vcpu, 9000, 300, PROBE_ASLEEP, vcpu);
    EXPECT_THAT(roots(9000), UnorderedElementsAre(has(Root::cpu_quota, vcpu, 2000),
                                                  has(Root::neighbour, 300, 6000)));
}

TEST_F(Chains, DateAQueuedThreadsThrottlingFromItsSiblings) {
    switch_on(vcpu, 1000, vcpu, PROBE_READY, first);
    switch_on(vcpu, 1500, first, PROBE_THROTTLED, bystander);
    see(vcpu, 6000, PROBE_THROTTLED);
    switch_on(vcpu, 9000, bystander, PROBE_READY, vcpu);
    EXPECT_THAT(roots(9000), UnorderedElementsAre(has(Root::neighbour, first, 500),
                                                  has(Root::cpu_quota, vcpu, 7500)));
}

TEST_F(Chains, DoNotBlameWhoUsesTheGapOfRealTimeThrottling) {
    priorities[vcpu] = 98;
    switch_on(vcpu, 1000, vcpu, PROBE_READY, bystander);
    switch_on(vcpu, 9000, bystander, PROBE_READY, vcpu);
    EXPECT_THAT(roots(9000), ElementsAre(has(Root::real_time_throttling, vcpu, 8000)));
}

TEST_F(Chains, DoNotFollowWhoBrokeASleepOff) {
    sleep(vcpu, 1000);
    wake(vcpu, 5000, first, PROBE_BY_SIGNAL);
    EXPECT_THAT(roots(5000), ElementsAre(has(Root::signal, vcpu, 4000)));
}

TEST_F(Chains, CountAnEarlyWakeAsAWaitForACpu) {
    switch_on(vcpu, 100, 0, PROBE_READY, vcpu);
    sleeps[vcpu] = {PROBE_ASLEEP, 0};
    wake(vcpu, 999, first, PROBE_BY_TASK, false);
    switch_on(vcpu, 1000, vcpu, PROBE_ASLEEP, 300);
    switch_on(vcpu, 4000, 300, PROBE_ASLEEP, vcpu);
    EXPECT_THAT(roots(4000), ElementsAre(has(Root::neighbour, 300, 3000)));
}

TEST_F(Chains, DoNotTakeAMissingWakeUpForAnEarlyOne) {
    phase = Phase::blocked;
    switch_on(vcpu, 100, 0, PROBE_READY, vcpu);
    switch_on(vcpu, 1000, vcpu, PROBE_ASLEEP, bystander);
    switch_on(vcpu, 4000, bystander, PROBE_READY, vcpu);
    EXPECT_THAT(roots(4000), ElementsAre(has(Root::unknown, vcpu, 3000)));
}

TEST_F(Chains, DoNotBlameWhoGivesTheCpuUpAtOnce) {
    sleeps[vcpu] = {PROBE_ASLEEP, 0};
    switch_on(vcpu, 1000, vcpu, PROBE_ASLEEP, bystander);
    wake(vcpu, 2000, 0, PROBE_BY_TIMER, false);
    switch_on(vcpu, 5000, bystander, PROBE_READY, vcpu);
    EXPECT_THAT(roots(5000), UnorderedElementsAre(has(Root::timer, vcpu, 1000),
                                                  has(Root::wake_ups, vcpu, 3000)));
}

TEST_F(Chains, SayUnknownWhereEventsAreMissing) {
    sleep(vcpu, 1000);
    switches[vcpu] += 2;
    wake(vcpu, 5000, bystander);
    phase = Phase::blocked;
    EXPECT_THAT(roots(5000), ElementsAre(has(Root::unknown, vcpu, 4000)));
}

TEST_F(Chains, SayUnknownBeforeTheHistoryBegins) {
    probes.lost_until = 3000;
    sleep(vcpu, 1000);
    wake(vcpu, 5000, first);
    EXPECT_THAT(roots(5000), UnorderedElementsAre(has(Root::unknown, first, 2000),
                                                  has(Root::running, first, 2000)));
}

// Any event of a thread shows that earlier ones are missing, be it no switch.
TEST_F(Chains, SayUnknownWhereAWakersLastEventsAreMissing) {
    switch_on(first, 500, first, PROBE_READY, bystander);
    sleep(vcpu, 1000);
    switches[first] += 1;
    wake(vcpu, 5000, first);
    EXPECT_THAT(roots(5000), ElementsAre(has(Root::unknown, first, 4000)));
}

TEST_F(Chains, SayUnknownAfterAThreadsLastEventBeforeALoss) {
    phase = Phase::waiting;
    switch_on(vcpu, 1000, vcpu, PROBE_READY, bystander);
    probes.lost_until = 3000;
    EXPECT_THAT(roots(5000, true), ElementsAre(has(Root::unknown, vcpu, 4000)));
}

TEST(CpuHistories, KnowNoHolderWhereTheLastSwitchIsMissing) {
    EXPECT_EQ((CpuHistory{{{100, first, 0}}, 0}.holders({100, 200}).at(0).tid), 0U);
    EXPECT_EQ((CpuHistory{{{100, first, 0}}, bystander}.holders({100, 200}).at(0).tid),
              std::nullopt);
}

TEST_F(Chains, GiveALongHandlerItsOwnTime) {
    switch_on(vcpu, 100, 0, PROBE_READY, vcpu);
    probes.events.push_back({.time = 9000, .tid = vcpu, .detail = 7, .type = PROBE_LONG_HANDLER});
    EXPECT_THAT(roots(10'000), UnorderedElementsAre(has(Root::handler, vcpu, 7000),
                                                    has(Root::own_code, vcpu, 2000)));
}

TEST_F(Chains, KnowAPauseInAVmmWithoutNames) {
    signal_vcpu(990);
    switch_on(vcpu, 100, 0, PROBE_READY, vcpu);
    sleep(vcpu, 1100, PROBE_ASLEEP_ON_FUTEX, other_lock);
    wake(vcpu, 5000, first);
    EXPECT_THAT(roots(5000),
                UnorderedElementsAre(has(Root::pause, vcpu, 3900), has(Root::own_code, vcpu, 100)));
}

TEST_F(Chains, GiveASampleNoTimeThatHadNoSamples) {
    switch_on(vcpu, 100, 0, PROBE_READY, vcpu);
    for (const u64 time : {1100, 1200, 9000, 9100})
        probes.stacks.push_back(
            RawStack{.head = {.type = PROBE_SAMPLE, .tid = vcpu, .time = time}});
    roots(9200);
    u64 sampled = 0;
    for (const Hop::Sample& sample : diagnosis.evidence.chain->hops.at(0).samples)
        sampled += sample.time;
    EXPECT_EQ(sampled, 400U);
}

TEST_F(Chains, CountUnsampledRunsBetweenRetriesAsRetries) {
    probes.functions[1] = "qemu_chr_write";
    const u64 end = retry(1000, 50, 100 * microsecond, 300 * microsecond, 1);
    EXPECT_THAT(roots(end), ElementsAre(has(Root::full_backend, vcpu, end - 1000)));
}

TEST_F(Chains, DoNotCountALongRunAsRetries) {
    probes.functions[1] = "qemu_chr_write";
    const u64 end = retry(1000, 2, millisecond, second, 1);
    EXPECT_THAT(roots(end),
                UnorderedElementsAre(has(Root::full_backend, vcpu, 4 * millisecond),
                                     has(Root::own_code, vcpu, 2 * second - 2 * millisecond)));
}

TEST_F(Chains, DoNotCountARunThatWasSampledElsewhereAsRetries) {
    probes.functions = {{1, "qemu_chr_write"}, {2, "compute"}};
    const u64 end = retry(1000, 50, 100, 300, 1);
    for (u64 time = 1399; time < end; time += 400)
        probes.stacks.push_back(
            RawStack{.head = {.type = PROBE_SAMPLE, .tid = vcpu, .time = time, .kernel = {2}}});
    EXPECT_THAT(roots(end), UnorderedElementsAre(has(Root::full_backend, vcpu, 50 * 100),
                                                 has(Root::own_code, vcpu, 50 * 300)));
}

// Each system call has the kernel's stack at another address.
TEST_F(Chains, HaveOneHopForEachStackOfASleep) {
    probes.functions = {{10, "one"}, {20, "two"}};
    const u64 looped = retry(retry(1000, 256, 10, 0, 10), 256, 10, 0, 20);
    sleep(vcpu, looped, PROBE_ASLEEP_FOR_IO);
    wake(vcpu, looped + 9000, 0, PROBE_BY_DISK);
    EXPECT_THAT(roots(looped + 9000),
                UnorderedElementsAre(has(Root::timer, vcpu, 5120), has(Root::disk, vcpu, 9000)));
    EXPECT_EQ(std::ranges::count(diagnosis.evidence.chain->hops, Hop::End::timer, &Hop::end), 2);
}

TEST_F(Chains, GiveAHopTheStackOfItsLongestSleep) {
    probes.functions = {{10, "brief"}, {20, "lengthy"}};
    for (const auto& [begin, end, frame] :
         {std::tuple(1000, 1010, 10), {1010, 6010, 20}, {6010, 6020, 10}}) {
        sleep(vcpu, begin);
        take_stack(vcpu, end, frame);
        wake(vcpu, end, 0, PROBE_BY_TIMER);
    }
    EXPECT_EQ(told(6020), "timer: asleep on a timer, in lengthy");
}

// The causes that the captures of the catalogue lack.

TEST_F(Chains, TellEachEndOfASleep) {
    u64 time = 1000;
    for (const auto& [source, text] :
         std::map<u8, std::string>{{PROBE_BY_INTERRUPT, "asleep: waiting for an interrupt"},
                                   {PROBE_BY_IRQ, "device: waiting for the device of IRQ 9"},
                                   {PROBE_BY_NETWORK, "network: waiting for the network"},
                                   {PROBE_BY_SIGNAL, "asleep: asleep until a signal came"}}) {
        sleep(vcpu, time);
        wake(vcpu, time *= 3, 0, source);
        EXPECT_EQ(told(time), text);
    }
}

TEST_F(Chains, TellEachSleepThatGoesOn) {
    u64 time = 1000;
    for (const auto& [state, text] : std::map<u8, std::string>{
             {PROBE_ASLEEP, "asleep: still asleep"},
             {PROBE_ASLEEP_FOR_IO, "asleep: still waiting for a disk"},
             {PROBE_ASLEEP_ON_LOCK, "asleep: still on a lock whose holder is unknown"}}) {
        sleep(vcpu, time, state);
        EXPECT_EQ(told(time *= 3, true), text);
        wake(vcpu, time, 0, PROBE_BY_TIMER);
    }
}

TEST_F(Chains, TellAPageThatHasNotCome) {
    stretches = {{1000, 5000, Phase::blocked, false, true}};
    EXPECT_THAT(told(5000, true), HasSubstr("asleep: waiting for a page that has not come yet"));
}

TEST_F(Chains, FollowAPageThatIsFetchedOnACpuThatIsReadFirst) {
    stretches = {{1000, 5000, Phase::blocked, false, true}};
    sleep(300, 900, PROBE_ASLEEP_FOR_IO);
    wake(300, 4900, 0, PROBE_BY_DISK);
    probes.events.push_back(
        {.time = 5000, .standing = {7}, .tid = 300, .type = PROBE_PAGE_FETCHED});
    probes.events.push_back(
        {.time = 990, .standing = {7}, .tid = vcpu, .pid = vmm, .type = PROBE_PAGE_ASKED});
    EXPECT_EQ(told(), "disk: waiting for disk sda, in a host page fault on guest memory");
}

TEST_F(Chains, TellACpuThatStayedIdle) {
    switch_on(vcpu, 1000, vcpu, PROBE_READY, 0);
    switch_on(vcpu, 5000, 0, PROBE_READY, vcpu);
    EXPECT_EQ(told(), "idle_cpu: waiting for a CPU that stayed idle");
}

TEST_F(Chains, TellAPauseForADump) {
    probes.functions[10] = "qmp_dump_guest_memory";
    signal_vcpu(990);
    probes.stacks.push_back(
        {{.type = PROBE_SENDER, .tid = first, .kernel_frames = 1, .time = 990, .kernel = {10}}});
    sleep(vcpu, 1000, PROBE_ASLEEP_ON_FUTEX, other_lock);
    wake(vcpu, 5000, first);
    EXPECT_EQ(told(), "dump: paused by the VM's manager, for a dump of its memory");
}

TEST_F(Chains, TellTheVcpusOwnCode) {
    probes.functions = {{10, "asm_sysvec_apic_timer_interrupt"}, {20, "compute"}};
    switch_on(vcpu, 100, 0, PROBE_READY, vcpu);
    EXPECT_THAT(told(), HasSubstr("unknown: unknown: its thread had a CPU, but no stack"));
    for (u64 time = 2000; time <= 5000; time += 1000)
        probes.stacks.push_back({{.type = PROBE_SAMPLE,
                                  .tid = vcpu,
                                  .kernel_frames = 2,
                                  .time = time,
                                  .kernel = {10, 20}}});
    EXPECT_EQ(told(), "running: in the kernel, in compute");
}

TEST(CauseWords, AreThereForEachKind) {
    for (u8 kind = 0; kind <= u8(Root::deadlock); ++kind)
        EXPECT_EQ(u8(words_for(Root(kind)).kind), kind);
}

TEST_F(Chains, KeepAnEarlierExcerptWhereTheLastIsMostlyUnknown) {
    phase = Phase::blocked;
    sleep(vcpu, 1000, PROBE_ASLEEP_FOR_IO);
    diagnose_until(5000, true);
    switches[vcpu] += 2;
    wake(vcpu, 90'000, bystander);
    EXPECT_EQ(told(90'000), "asleep: waiting for a disk");
    EXPECT_EQ(diagnosis.explained_time(), 4000U);
}

TEST_F(Chains, CountOverlappingStretchesOnce) {
    sleep(vcpu, 1000, PROBE_ASLEEP_FOR_IO);
    wake(vcpu, 5000, 0, PROBE_BY_DISK);
    stretches.assign(3, {1000, 5000, Phase::blocked});
    diagnose_until(5000);
    EXPECT_EQ(diagnosis.explained_time(), 4000U);
}

TEST_F(Chains, GiveUpOnEventsThatWouldTakeQuadraticTime) {
    constexpr u64 count = 20'000, end = 1000 + 10 * count;
    for (u64 time = 1000; time < end; time += 10) {
        sleep(vcpu, time);
        see(first, time, PROBE_RUNNING);
        wake(vcpu, time + 10, first);
    }
    probes.source.read_events(0);
    Reach reach;
    const Chain chain = follow({{.begin = 1000, .end = end, .pid = vmm, .tid = vcpu}},
                               {vcpu, 1000, {1000, end}}, probes.source.timeline(), reach);
    EXPECT_EQ(chain.time(), end - 1000);
    EXPECT_EQ(std::ranges::count(chain.hops.at(0).behind, Hop::Kind::unknown, &Hop::kind), 1);
}

// Threads sleep and wake each other at random, and some events are lost.
RC_GTEST_FIXTURE_PROP(Chains, AddUpToTheStallWhateverHappens, ()) {
    std::set<u32> asleep;
    u64 time = 900;
    for (int steps = *rc::gen::inRange(1, 300); steps > 0; --steps) {
        const auto any_thread = rc::gen::element(vcpu, first, second_holder, third, bystander);
        const u32 tid = *any_thread;
        time += *rc::gen::resize(100, rc::gen::inRange(0, 100));
        if (*rc::gen::resize(100, rc::gen::inRange(0, 30)) == 0) ++switches[tid];
        if (asleep.insert(tid).second) {
            sleep(tid, time, *rc::gen::element<u8>(PROBE_ASLEEP, PROBE_ASLEEP_ON_LOCK), big_lock);
        } else {
            wake(tid, time, *any_thread, *rc::gen::element<u8>(PROBE_BY_TASK, PROBE_BY_TIMER));
            asleep.erase(tid);
        }
    }
    u64 sum = 0;
    for (const auto& [root, share] : roots(time + 1000, true)) sum += share;
    RC_ASSERT(sum == time);
}

}  // namespace
}  // namespace kvmpt
