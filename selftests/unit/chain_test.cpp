// SPDX-License-Identifier: GPL-2.0
// From the scheduler's events to root causes, with no kernel.
#include <csignal>

#include "diagnose/root_cause.h"
#include "expect.h"
#include "stacks/follow.h"
#include "store/notes.h"

namespace kvmpt {
namespace {

using Root = RootCause::Kind;
using testing::ElementsAre;
using testing::Pair;
using testing::UnorderedElementsAre;

constexpr u32 vmm = 100, vcpu = 101, first = 102, second_holder = 103, third = 104, bystander = 200;
constexpr u64 big_lock = 0x1000, other_lock = 0x2000;

// Each thread has a CPU to itself, which has its number, unless a test says otherwise.
class Chains : public testing::Test {
protected:
    static u32 pid_of(u32 tid) { return tid < bystander ? vmm : tid; }

    void switch_on(u16 cpu, u64 time, u32 from, u8 state, u32 to, u64 object = 0) {
        history.add({.time = time,
                     .standing = {object, place, kernel_place},
                     .tid = from,
                     .pid = pid_of(from),
                     .other = to,
                     .other_pid = pid_of(to),
                     .detail = priorities.contains(to) ? priorities[to] : 120,
                     .cpu = cpu,
                     .switches = ++switches[from],
                     .other_switches = switches[to],
                     .type = PROBE_SWITCH,
                     .state = state});
    }

    void sleep(u32 tid, u64 time, u8 state = PROBE_ASLEEP, u64 object = 0) {
        sleeps[tid] = {state, object};
        switch_on(tid, time, tid, state, 0, object);
    }

    void wake(u32 tid, u64 time, u32 waker, u8 source = PROBE_BY_TASK, bool runs = true) {
        history.add({.time = time,
                     .standing = {sleeps[tid].second, place, kernel_place},
                     .tid = tid,
                     .pid = pid_of(tid),
                     .other = waker,
                     .other_pid = pid_of(waker),
                     .detail = waker,
                     .cpu = u16(tid),
                     .switches = switches[tid],
                     .other_switches = switches[waker],
                     .type = PROBE_WAKE,
                     .state = sleeps[tid].first,
                     .source = source});
        if (runs) switch_on(tid, time, 0, PROBE_READY, tid);
    }

    void see(u32 tid, u64 time, u8 state) {
        history.add({.time = time,
                     .tid = tid,
                     .pid = pid_of(tid),
                     .cpu = u16(tid),
                     .switches = switches[tid],
                     .type = PROBE_SEEN,
                     .state = state});
    }

    void find_holder(u32 tid, u32 holder) {
        captures.add(Capture{.head = {.type = PROBE_SLEEP, .tid = tid, .switches = switches[tid]},
                             .lock_holder = holder});
    }

    // Of a sleep in the present place. `functions` has the frame's name.
    void take_stack(u32 tid, u64 time, u64 frame) {
        captures.add(Capture{.head = {.type = PROBE_SLEEP,
                                      .tid = tid,
                                      .place = place,
                                      .kernel_place = kernel_place,
                                      .kernel_frames = 1,
                                      .time = time,
                                      .kernel = {frame}}});
    }

    // Sleeps on a timer for `asleep`, and runs for `running`, again and again. Returns the end.
    u64 retry(u64 time, u32 times, u64 asleep, u64 running, u64 frame) {
        for (u32 i = 0; i < times; ++i, time += asleep + running) {
            kernel_place = frame * times + i;
            sleep(vcpu, time);
            take_stack(vcpu, time + asleep, frame);
            wake(vcpu, time + asleep, 0, PROBE_BY_TIMER);
        }
        return time;
    }

    // Of the time from 1000 to `end`: each root cause's kind and thread, with its time.
    std::map<std::pair<Root, u32>, u64> roots(u64 end, bool is_unfinished = false) {
        const HostNames names{[](u32) { return "sda"; }, [](u32) { return "9"; },
                              [](u64) { return "slow_handler"; }};
        const Question question{.pid = vmm,
                                .tid = vcpu,
                                .parts = {{{1000, end}}},
                                .standing_time = is_unfinished ? std::optional(end) : std::nullopt};
        RawChain raw = follow(question, history, captures, names);
        raw.chain.stacks.resize(raw.stacks.size());
        // It must survive the file.
        chain = std::make_shared<Chain>(std::get<Chain>(decode_note(encode_note(raw.chain))));
        Evidence evidence{chain};
        for (const auto& [kernel, user] : raw.stacks)
            evidence.paths.push_back({{.name = kernel ? functions[kernel->head.kernel[0]] : ""}});

        std::map<std::pair<Root, u32>, u64> times;
        for (const RootCause& root : find_root_causes({.pid = vmm, .tid = vcpu}, evidence)) {
            for (const Cause::Share& share : root.neighbours)
                times[{root.kind, share.party.tid}] += share.time;
            if (root.neighbours.empty()) times[{root.kind, root.path.back()->tid}] += root.time;
        }
        return times;
    }

    static auto has(Root kind, u32 tid, u64 time) { return Pair(Pair(kind, tid), time); }

    History history;
    Captures captures;
    std::map<u32, u16> switches;
    std::map<u32, u32> priorities;
    std::map<u32, std::pair<u8, u64>> sleeps;
    u32 place = 0, kernel_place = 0;  // of the sleeps from now on
    std::map<u64, std::string> functions;
    std::shared_ptr<const Chain> chain;
};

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
    EXPECT_EQ(chain->threads.size(), 2U);
}

TEST_F(Chains, DoNotBlameWhoKilledTheVm) {
    sleep(vcpu, 1000);
    wake(vcpu, 5000, bystander, PROBE_BY_KILL);
    EXPECT_THAT(roots(5000), ElementsAre(has(Root::asleep, vcpu, 4000)));
}

TEST_F(Chains, BlameTheCpuThatWasWaitedForAndNotTheOneThatWasGot) {
    switch_on(1, 900, 0, PROBE_READY, bystander);
    switch_on(0, 1000, vcpu, PROBE_READY, 300);
    history.add({.time = 5000, .tid = vcpu, .pid = vmm, .cpu = 1, .type = PROBE_MOVE});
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
    EXPECT_THAT(roots(5000), ElementsAre(has(Root::asleep, vcpu, 4000)));
}

TEST_F(Chains, CountAnEarlyWakeAsAWaitForACpu) {
    switch_on(vcpu, 100, 0, PROBE_READY, vcpu);
    sleeps[vcpu] = {PROBE_ASLEEP, 0};
    wake(vcpu, 999, first, PROBE_BY_TASK, false);
    switch_on(vcpu, 1000, vcpu, PROBE_ASLEEP, 300);
    switch_on(vcpu, 4000, 300, PROBE_ASLEEP, vcpu);
    EXPECT_THAT(roots(4000), ElementsAre(has(Root::neighbour, 300, 3000)));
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
    EXPECT_THAT(roots(5000), ElementsAre(has(Root::unknown, vcpu, 4000)));
}

TEST_F(Chains, SayUnknownBeforeTheHistoryBegins) {
    history.set_known_since(3000);
    sleep(vcpu, 1000);
    wake(vcpu, 5000, first);
    EXPECT_THAT(roots(5000), UnorderedElementsAre(has(Root::unknown, first, 2000),
                                                  has(Root::running, first, 2000)));
}

TEST_F(Chains, GiveALongHandlerItsOwnTime) {
    switch_on(vcpu, 100, 0, PROBE_READY, vcpu);
    history.add({.time = 9000, .tid = vcpu, .detail = 7, .type = PROBE_LONG_HANDLER});
    EXPECT_THAT(roots(10'000), UnorderedElementsAre(has(Root::handler, vcpu, 7000),
                                                    has(Root::running, vcpu, 2000)));
}

TEST_F(Chains, KnowAPauseInAVmmWithoutNames) {
    history.add({.time = 990,
                 .tid = vcpu,
                 .pid = vmm,
                 .other = first,
                 .other_pid = vmm,
                 .detail = SIGUSR1,
                 .type = PROBE_SIGNAL});
    switch_on(vcpu, 100, 0, PROBE_READY, vcpu);
    sleep(vcpu, 1100, PROBE_ASLEEP_ON_FUTEX, other_lock);
    wake(vcpu, 5000, first);
    EXPECT_THAT(roots(5000),
                UnorderedElementsAre(has(Root::pause, vcpu, 3900), has(Root::running, vcpu, 100)));
}

TEST_F(Chains, GiveASampleNoTimeThatHadNoSamples) {
    switch_on(vcpu, 100, 0, PROBE_READY, vcpu);
    for (const u64 time : {1100, 1200, 9000, 9100})
        captures.add(Capture{.head = {.type = PROBE_SAMPLE, .tid = vcpu, .time = time}});
    roots(9200);
    u64 sampled = 0;
    for (const Hop::Sample& sample : chain->hops.at(0).samples) sampled += sample.time;
    EXPECT_EQ(sampled, 400U);
}

TEST_F(Chains, CountUnsampledRunsBetweenRetriesAsRetries) {
    functions[1] = "qemu_chr_write";
    const u64 end = retry(1000, 50, 100 * microsecond, 300 * microsecond, 1);
    EXPECT_THAT(roots(end), ElementsAre(has(Root::full_backend, vcpu, end - 1000)));
}

TEST_F(Chains, DoNotCountALongRunAsRetries) {
    functions[1] = "qemu_chr_write";
    const u64 end = retry(1000, 2, millisecond, second, 1);
    EXPECT_THAT(roots(end),
                UnorderedElementsAre(has(Root::full_backend, vcpu, 4 * millisecond),
                                     has(Root::running, vcpu, 2 * second - 2 * millisecond)));
}

TEST_F(Chains, DoNotCountARunThatWasSampledElsewhereAsRetries) {
    functions = {{1, "qemu_chr_write"}, {2, "compute"}};
    const u64 end = retry(1000, 50, 100, 300, 1);
    for (u64 time = 1399; time < end; time += 400)
        captures.add(
            Capture{.head = {.type = PROBE_SAMPLE, .tid = vcpu, .time = time, .kernel = {2}}});
    EXPECT_THAT(roots(end), UnorderedElementsAre(has(Root::full_backend, vcpu, 50 * 100),
                                                 has(Root::running, vcpu, 50 * 300)));
}

// Each system call has the kernel's stack at another address.
TEST_F(Chains, HaveOneHopForEachStackOfASleep) {
    const u64 looped = retry(retry(1000, 256, 10, 0, 1), 256, 10, 0, 2);
    sleep(vcpu, looped, PROBE_ASLEEP_FOR_IO);
    wake(vcpu, looped + 9000, 0, PROBE_BY_DISK);
    EXPECT_THAT(roots(looped + 9000),
                UnorderedElementsAre(has(Root::timer, vcpu, 5120), has(Root::disk, vcpu, 9000)));
    EXPECT_EQ(std::ranges::count(chain->hops, Hop::End::timer, &Hop::end), 2);
}

TEST_F(Chains, GiveAHopTheStackOfItsLongestSleep) {
    retry(retry(retry(1000, 1, 10, 0, 1), 1, 5000, 0, 1), 1, 10, 0, 1);
    const Question question{.pid = vmm, .tid = vcpu, .parts = {{{1000, 6020}}}};
    const RawChain raw = follow(question, history, captures, {});
    ASSERT_EQ(raw.stacks.size(), 1U);
    EXPECT_EQ(raw.stacks[0].user->head.time, 6010U);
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
