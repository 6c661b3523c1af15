// SPDX-License-Identifier: GPL-2.0
// What the probes count in the kernel must be what the recorder would have made of every event.
#include <gtest/gtest.h>
#include <linux/kvm.h>
#include <rapidcheck/gtest.h>

#include <random>

#include "detect/storms.h"
#include "events.h"
#include "expect.h"
#include "fake_probes.h"
#include "recorder/recorder.h"

namespace kvmpt {
namespace {

using enum Kind;
constexpr u64 threshold = 10 * millisecond, poll_period = 5 * millisecond, io_exit = 30;

// One vCPU's events, as the probes see them.
class Script {
public:
    explicit Script(u64 seed = 1, u32 tid = vcpu_thread) : random_(seed), tid_(tid) { add(entry); }

    void pass(u64 time) { now += time; }
    void add(Kind kind, u64 value = 0, u8 flags = 0) {
        events.push_back(at(++now, kind, value, flags, tid_));
    }
    void add_io(u64 guest_run, u64 latency, u64 reason = io_exit) {
        pass(guest_run);
        add(exit, reason, flag_vmx);
        add(to_vmm, KVM_EXIT_IO);
        pass(latency);
        add(from_vmm);
        add(entry);
    }
    void add_any_exit() {
        pass_some();
        while (!pick(8)) add_preemption();
        add(exit, std::array<u64, 4>{1, hlt_exit, io_exit, 48}[pick(4)], flag_vmx);
        for (u64 parts = pick(40) ? pick(3) : 30; parts; --parts) add_any_part();
        pass_some();
        add(entry);
    }

    std::vector<Event> events;
    u64 now = 100 * second;

private:
    u64 pick(u64 choices) { return random_() % choices; }
    void pass_some() { pass(pick(pick(300) ? 20 * microsecond : 3 * threshold)); }
    void add_preemption() {
        add(switch_out, 0, flag_preempted);
        pass_some();
        add(switch_in);
    }
    void add_sleep(Kind kind = Kind(0)) {
        const bool is_woken_early = !pick(8);
        if (is_woken_early) add(wake, other_thread);
        add(switch_out, u64(kind));
        pass_some();
        if (!is_woken_early) add(wake, other_thread);
        pass_some();
        add(switch_in);
    }
    void add_halt() {
        const u64 began = ++now;
        pass_some();
        if (!pick(6)) add_preemption();
        for (u64 sleeps = pick(3); sleeps; --sleeps) add_sleep(halt_sleep);
        if (!pick(10)) add_preemption();
        add(halt_end, now + 1 - began);
    }
    void add_stay_in_vmm() {
        add(to_vmm, pick(20) ? KVM_EXIT_IO : KVM_EXIT_HLT);
        for (u64 waits = pick(3); waits; --waits) pick(2) ? add_sleep() : add_preemption();
        pass_some();
        add(from_vmm);
    }
    void add_any_part() {
        pass_some();
        switch (pick(4)) {
            case 0: return add_preemption();
            case 1: return add_sleep();
            case 2: return add_halt();
            default: return add_stay_in_vmm();
        }
    }

    std::minstd_rand random_;
    u32 tid_;
};

// All that a flight recorder decides by.
struct Outcome : Sink {
    [[nodiscard]] bool wants_exits() const override { return true; }
    void on_exit(const Exit& one) override { rows[RowKey::of(one)].add(one); }
    void on_counts(const Rows& more) override {
        for (const auto& [key, row] : more) rows[key].add(row);
    }
    void on_stall(const Stall& stall) override {
        finder.add(stall);
        ended.insert(stall.begin);
        if (stall.has_latency() && stall.latency() > threshold)
            stalls.emplace(stall.begin, stall.split.parts);
    }
    void on_run(const Run& run, bool has_ended) override { finder.add(run, has_ended); }
    void tick(u64 now, const OpenStalls& visit_open) override {
        visit_open(threshold, [&](const Stall& stall) {
            if (stall.latency() > threshold) open.emplace(now, stall.begin);
        });
        finder.visit_open(now, [&](const Stall&) { ++storm_sightings; });
    }
    void finish(u64 now) override { finder.finish(now); }

    Rows rows;
    std::map<u64, decltype(TimeSplit::parts)> stalls;
    std::multimap<u64, u64> open;
    std::set<u64> ended;  // the quick ones too
    std::vector<Stall> storms;
    u64 storm_sightings = 0;
    Storms finder{threshold, [this](const Stall& storm) { storms.push_back(storm); }};
};

class Counted {
public:
    explicit Counted(const std::vector<Event>& events, u64 end = 0, u32 unwanted_pid = 0) {
        probes.unwanted_pid = unwanted_pid;
        Recorder recorder(probes, {&outcome});
        recorder.start();
        u64 next_poll = events.front().time + poll_period;
        const auto poll_until = [&](u64 time) {
            for (; next_poll < time; next_poll += poll_period) {
                probes.pass_time_until(next_poll);
                recorder.step();
            }
        };
        for (const Event& event : events) {
            poll_until(event.time);
            probes.take(event);
        }
        poll_until(end);
        recorder.finish();
    }

    Losses losses;
    FakeProbes probes{{threshold, threshold / 4, true}, 1, losses};
    Outcome outcome;
};

// As a source that sends every event would have it.
void track_all(const std::vector<Event>& events, Outcome& outcome) {
    ExitTracker tracker(std::bind_front(&Outcome::on_exit, &outcome),
                        std::bind_front(&Outcome::on_stall, &outcome));
    u64 next_poll = events.front().time + poll_period;
    for (Event event : events) {
        for (; next_poll < event.time; next_poll += poll_period)
            outcome.tick(next_poll, [&](u64 latency, const auto& visit) {
                tracker.visit_open(next_poll, latency, visit, [](u32) { return true; });
            });
        if (event.kind == switch_out && event.value)
            tracker.add(at(event.time, Kind(std::exchange(event.value, 0))));
        tracker.add(event);
    }
    tracker.finish(events.back().time);
}

auto figures_of(const Rows& rows) {
    std::vector<std::tuple<u32, u64, u64, u64, std::vector<std::pair<u32, u64>>,
                           decltype(TimeSplit::parts)>>
        all;
    for (const auto& [key, row] : rows)
        all.emplace_back(key.reason.code, row.exits, row.latency.sum(), row.latency.max(),
                         row.latency.buckets(), row.split.parts);
    return all;
}

RC_GTEST_PROP(Counting, AgreesWithTheTrackerOnAnyExits, (u64 seed)) {
    Script script(seed);
    for (int i = 0; i < 1500; ++i) script.add_any_exit();
    const Counted counted(script.events);
    Outcome expected;
    track_all(script.events, expected);
    RC_ASSERT(figures_of(counted.outcome.rows) == figures_of(expected.rows));
    RC_ASSERT(counted.outcome.stalls == expected.stalls);
    // The tracker needs a second poll to be sure of an early wake-up, and a log does not.
    for (const auto& [time, begin] : expected.open)
        RC_ASSERT(counted.outcome.open.contains(time) ||
                  counted.outcome.open.contains(time + poll_period));
    for (const auto& [time, begin] : counted.outcome.open) {
        const auto is_same = [&, begin = begin](const auto& one) { return one.second == begin; };
        RC_ASSERT(expected.stalls.contains(begin) || std::ranges::any_of(expected.open, is_same));
    }
    RC_ASSERT(counted.probes.exits() == 1500U);
}

TEST(Counting, SendsNothingMoreForMoreQuickExits) {
    std::set<u64> sent;
    for (const int exits : {1000, 10'000}) {
        Script script;
        for (int i = 0; i < exits; ++i) {
            script.add_io(50 * microsecond, 5 * microsecond);
            script.add(exit, hlt_exit, flag_vmx);
            script.add(switch_out, u64(halt_sleep));
            script.pass(3 * threshold * (i % 100 == 99));
            script.add(wake);
            script.add(switch_in);
            script.add(halt_end, forever);
            script.add(entry);
        }
        const Counted counted(script.events);
        EXPECT_EQ(counted.probes.exits(), 2U * exits);
        EXPECT_TRUE(counted.outcome.stalls.empty());
        sent.insert(counted.probes.records_sent());
    }
    EXPECT_EQ(sent.size(), 1U);
}

TEST(Counting, SendsTheEndOfAHaltThatLookedLikeAStall) {
    Script script;
    // By the last, its exits are counted in the kernel.
    for (const u64 wait : {microsecond, microsecond, microsecond, 2 * second}) {
        script.pass(2 * poll_period);
        script.add(exit, hlt_exit, flag_vmx);
        script.add(switch_out, 0, flag_preempted);
        script.pass(wait);
        script.add(switch_in);
        script.add(switch_out, u64(halt_sleep));
        for (const Kind kind : {wake, switch_in}) script.add(kind);
        script.add(halt_end, forever);
        script.add(entry);
    }
    const Counted counted(script.events);
    EXPECT_TRUE(counted.outcome.stalls.empty());
    ASSERT_FALSE(counted.outcome.open.empty());
    EXPECT_TRUE(counted.outcome.ended.contains(counted.outcome.open.begin()->second));
}

TEST(Counting, FindsAStormWithoutItsExits) {
    Script script;
    for (int i = 0; i < 100; ++i) script.add_io(millisecond, 5 * microsecond, i % 2 ? io_exit : 1);
    const u64 began = script.now;
    for (int i = 0; i < 20'000; ++i)
        script.add_io(microsecond, 19 * microsecond, i % 10 ? io_exit : 1);
    const u64 ended = script.now;
    for (int i = 0; i < 100; ++i) script.add_io(millisecond, 5 * microsecond);
    const Counted counted(script.events);
    ASSERT_EQ(counted.outcome.storms.size(), 1U);
    const Stall& storm = counted.outcome.storms[0];
    EXPECT_EQ(storm.exits(), 20'000U);
    EXPECT_EQ(storm.reason.code, io_exit);
    EXPECT_EQ(storm.begin, began + microsecond + 1);
    EXPECT_EQ(storm.end, ended);
    EXPECT_GT(counted.outcome.storm_sightings, 70U);
    EXPECT_LT(counted.probes.records_sent(), 100U);
}

TEST(Counting, TellsAStormWithTicksFromABusyGuest) {
    const auto storms_with_handler_of = [](u64 handler) {
        Script script;
        for (int i = 0; i < 100; ++i) script.add_io(millisecond, 5 * microsecond);
        for (int tick = 0; tick < 400; ++tick) {
            for (int i = 0; i < 2; ++i) script.add_io(microsecond, 450 * microsecond);
            script.add_io(handler, 2 * microsecond, 1);
        }
        for (int i = 0; i < 100; ++i) script.add_io(millisecond, 5 * microsecond);
        return Counted(script.events).outcome.storms.size();
    };
    EXPECT_EQ(storms_with_handler_of(20 * microsecond), 1U);
    EXPECT_EQ(storms_with_handler_of(90 * microsecond), 1U);
    EXPECT_EQ(storms_with_handler_of(110 * microsecond), 0U);
}

class WaitForAPage : public testing::TestWithParam<int> {};
// After no exits, the thread gets its counter slot in the middle of the wait.
INSTANTIATE_TEST_SUITE_P(AfterExits, WaitForAPage, testing::Values(0, 100));

TEST_P(WaitForAPage, IsJoinedWhileCounting) {
    Script script;
    for (int i = 0; i < GetParam(); ++i) script.add_io(millisecond, 5 * microsecond);
    for (int tick = 0; tick < 50; ++tick) {
        script.add(exit, io_exit, flag_vmx);
        script.add(page_missing);
        script.add(switch_out, u64(page_wait));
        script.pass(millisecond);
        script.add(wake);
        script.add(switch_in);
        if (tick == 49) script.add(page_ready);
        script.add(entry);
    }
    for (int i = 0; i < 1000; ++i) script.add_io(millisecond, 5 * microsecond);
    const Counted counted(script.events);
    ASSERT_EQ(counted.outcome.stalls.size(), 1U);
    EXPECT_GT(counted.outcome.stalls.begin()->second[size_t(Phase::blocked)], 49 * millisecond);
    EXPECT_LT(counted.probes.records_sent(), 1000U);
}

TEST(Counting, ShowsAnExitThatNeverEnds) {
    Script script;
    for (int i = 0; i < 100; ++i) script.add_io(millisecond, 5 * microsecond);
    script.add(exit, io_exit, flag_vmx);
    script.add(switch_out);
    const Counted counted(script.events, script.now + second);
    EXPECT_GT(counted.outcome.open.size(), 190U);
    EXPECT_EQ(counted.outcome.stalls.size(), 1U);
    EXPECT_EQ(counted.outcome.rows.begin()->second.exits, 101U);
}

TEST(Counting, TakesNoHaltAfterASlowWakeUpForAStall) {
    Script script;
    for (int i = 0; i < 100; ++i) script.add_io(millisecond, 5 * microsecond);
    script.add(exit, hlt_exit, flag_vmx);
    script.add(switch_out, u64(halt_sleep));
    script.add(wake, other_thread);
    script.pass(threshold * 9 / 10);
    script.add(switch_in);
    script.add(switch_out, u64(halt_sleep));
    EXPECT_TRUE(Counted(script.events, script.now + second).outcome.open.empty());
}

TEST(Counting, ShowsAPreemptionThatComesBeforeItsExit) {
    Script script;
    for (int i = 0; i < 100; ++i) script.add_io(millisecond, 5 * microsecond);
    script.add(switch_out, 0, flag_preempted);
    const u64 began = script.now;
    const Counted unfinished(script.events, began + second);
    EXPECT_GT(unfinished.outcome.open.size(), 190U);
    EXPECT_EQ(unfinished.outcome.stalls.count(began), 1U);
    EXPECT_EQ(unfinished.probes.exits(), 100U);

    script.pass(second);
    script.add(switch_in);
    script.add_io(0, 5 * microsecond);
    const Counted finished(script.events);
    ASSERT_EQ(finished.outcome.stalls.size(), 1U);
    EXPECT_EQ(finished.outcome.stalls.at(began)[size_t(Phase::waiting)], second + 1);
    EXPECT_EQ(finished.outcome.rows.begin()->second.exits, 101U);
}

TEST(Counting, KeepsAPreemptionOutOfTheLongHaltAfterIt) {
    Script script;
    for (int i = 0; i < 20; ++i) {
        script.add(switch_out, 0, flag_preempted);
        script.pass(i == 10 ? second : millisecond);
        script.add(switch_in);
        script.add(exit, hlt_exit, flag_vmx);
        script.add(switch_out, u64(halt_sleep));
        script.pass(5 * second);
        script.add(wake);
        script.add(switch_in);
        script.add(halt_end, forever);
        script.add(entry);
    }
    const Counted counted(script.events);
    ASSERT_EQ(counted.outcome.stalls.size(), 1U);
    EXPECT_GT(counted.outcome.stalls.begin()->second[size_t(Phase::waiting)], second);
}

TEST(Counting, FindsAStormThroughPreemptionsBeforeItsExits) {
    Script script;
    for (int i = 0; i < 100; ++i) script.add_io(millisecond, 5 * microsecond);
    for (int round = 0; round < 100; ++round) {
        for (int i = 0; i < 50; ++i) script.add_io(microsecond, 19 * microsecond);
        script.add(switch_out, 0, flag_preempted);
        script.pass(millisecond);
        script.add(switch_in);
    }
    for (int i = 0; i < 100; ++i) script.add_io(i ? millisecond : 0, 5 * microsecond);
    const Counted counted(script.events);
    ASSERT_EQ(counted.outcome.storms.size(), 1U);
    EXPECT_GE(counted.outcome.storms[0].exits(), 5000U);
    EXPECT_LT(counted.probes.records_sent(), 100U);
}

TEST(Counting, GivesAnExitOneBeginningWhenTheClockIsCorrectedBeforeALatePoll) {
    Losses losses;
    FakeProbes probes({threshold, threshold / 4, true}, 1, losses);
    Outcome outcome;
    Recorder recorder(probes, {&outcome});
    recorder.start();
    Script script;
    const auto poll_after = [&](u64 time) {
        for (const Event& event : std::exchange(script.events, {})) probes.take(event);
        script.pass(time);
        probes.pass_time_until(script.now);
        recorder.step();
    };
    for (int i = 0; i < 100; ++i) script.add_io(millisecond, 5 * microsecond), poll_after(0);
    script.add(exit, io_exit, flag_vmx);
    script.add(to_vmm, KVM_EXIT_IO);
    poll_after(2 * threshold);

    probes.correct_clock(200);
    script.add(from_vmm);
    script.add(entry);
    script.add(exit, io_exit, flag_vmx);
    script.add(to_vmm, KVM_EXIT_IO);
    poll_after(2 * threshold);
    ASSERT_EQ(outcome.stalls.size(), 1U);
    ASSERT_FALSE(outcome.open.empty());
    EXPECT_EQ(outcome.stalls.begin()->first, outcome.open.begin()->second);
}

TEST(Counting, TakesNoThreadForStalledWhoseVcpuHasMovedOn) {
    Script first, second(1, other_thread);
    for (int i = 0; i < 100; ++i) first.add_io(millisecond, 5 * microsecond);
    first.add(exit, io_exit, flag_vmx);
    first.add(switch_out);
    second.events.clear();
    second.now = first.now;
    second.add(entry);
    for (int i = 0; i < 100; ++i) second.add_io(millisecond, 5 * microsecond);
    second.add(exit, io_exit, flag_vmx);
    std::ranges::copy(second.events, std::back_inserter(first.events));
    first.now = second.now;
    first.add(switch_in);
    first.add(entry);
    const Counted counted(first.events);
    EXPECT_TRUE(counted.outcome.open.empty());
    EXPECT_TRUE(counted.outcome.stalls.empty());
    EXPECT_EQ(counted.outcome.rows.begin()->second.exits, 202U);
}

TEST(Counting, TakesNoThreadForStalledWhenItsVcpusNextThreadEnds) {
    Script first, second(1, other_thread);
    for (int i = 0; i < 100; ++i) first.add_io(millisecond, 5 * microsecond);
    first.add(exit, io_exit, flag_vmx);
    first.add(switch_out);
    second.events.clear();
    second.now = first.now;
    second.add(entry);
    for (int i = 0; i < 100; ++i) second.add_io(millisecond, 5 * microsecond);
    second.add(thread_end);
    std::ranges::copy(second.events, std::back_inserter(first.events));
    first.now = second.now + 10 * threshold;
    first.add(switch_in);
    first.add(entry);
    const Counted counted(first.events);
    EXPECT_TRUE(counted.outcome.open.empty());
    EXPECT_TRUE(counted.outcome.stalls.empty());
}

TEST(Counting, InventsNoStallFromAnEntryThatWasDropped) {
    Script script;
    for (int i = 0; i < 100; ++i) script.add_io(millisecond, 5 * microsecond);
    script.add(exit, io_exit, flag_vmx);
    script.add(to_vmm, KVM_EXIT_HLT);
    script.add(from_vmm);
    script.add(entry);
    script.events.back().cpu = FakeProbes::cpu_with_full_ring;
    for (int i = 0; i < 100; ++i) script.add_io(millisecond, 5 * microsecond);
    EXPECT_TRUE(Counted(script.events).outcome.open.empty());
}

TEST(Counting, FindsAStormThatSeemedToDieDown) {
    Script script;
    for (int i = 0; i < 100; ++i) script.add_io(millisecond, 5 * microsecond);
    for (int i = 0; i < 2; ++i) script.add_io(microsecond, threshold * 9 / 10);
    script.add_io(threshold * 8 / 10, threshold * 9 / 10);
    for (int i = 0; i < 5000; ++i) script.add_io(microsecond, 19 * microsecond);
    script.add_io(threshold, 5 * microsecond);
    const Counted counted(script.events);
    ASSERT_EQ(counted.outcome.storms.size(), 1U);
    EXPECT_EQ(counted.outcome.storms[0].exits(), 5003U);
}

// The recorder scans only once they are over, as when it was saving a catch.
std::pair<size_t, u64> found_and_lost_of_unseen(int storms) {
    Losses losses;
    FakeProbes probes{{threshold, threshold / 4, true}, 1, losses};
    Outcome outcome;
    Recorder recorder(probes, {&outcome});
    recorder.start();
    Script script;
    const auto play_and_poll = [&] {
        for (const Event& event : std::exchange(script.events, {})) probes.take(event);
        probes.pass_time_until(script.now);
        recorder.step();
    };
    for (int i = 0; i < 10; ++i) {
        script.add_io(poll_period, 5 * microsecond);
        play_and_poll();
    }
    for (int storm = 0; storm < storms; ++storm) {
        for (int i = 0; i < 1000; ++i) script.add_io(microsecond, 19 * microsecond);
        script.add_io(threshold, 5 * microsecond);
    }
    play_and_poll();
    recorder.finish();
    for (const Stall& storm : outcome.storms) EXPECT_EQ(storm.exits(), 1000U);
    return {outcome.storms.size(), losses[Loss::triggers]};
}

TEST(Counting, FindsStormsThatEndBetweenTwoPolls) {
    EXPECT_EQ(found_and_lost_of_unseen(2), std::pair(2UL, u64(0)));
    EXPECT_EQ(found_and_lost_of_unseen(7), std::pair(7UL, u64(0)));
    EXPECT_EQ(found_and_lost_of_unseen(20), std::pair(7UL, u64(13)));
}

TEST(Counting, LeavesOtherProcessesInTheKernel) {
    Script script;
    for (int i = 0; i < 1000; ++i) script.add_io(millisecond, i % 2 ? 2 * threshold : 0);
    const Counted counted(script.events, 0, 1);
    EXPECT_TRUE(counted.outcome.rows.empty());
    EXPECT_LT(counted.probes.records_sent(), 20U);
}

TEST(Counting, HasASlotForEachReason) {
    for (const u8 isa : {isa_vmx, isa_svm}) {
        std::set<u32> slots;
        for (const Reason& reason : Reason::all(isa))
            // The others are SEV-ES's own, or an error, and are no exits of the CPU.
            EXPECT_TRUE(reason.code > 0x7ff || slots.insert(kvmpt_reason_slot(reason.code)).second)
                << reason.name();
    }
}

}  // namespace
}  // namespace kvmpt
