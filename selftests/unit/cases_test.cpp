// SPDX-License-Identifier: GPL-2.0
// The recorder's timing, poll by poll on a made-up clock.
#include "recorder/cases.h"

#include <csignal>

#include "expect.h"
#include "recorder/sampler.h"
#include "scripted_probes.h"

namespace kvmpt {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class Polls : public testing::Test {
protected:
    static constexpr u64 threshold = 100 * millisecond, period = 10 * millisecond;
    static constexpr u64 origin = 1000 * second;
    static constexpr u32 vmm = 6, vcpu = 7, tickless_cpu = 3;

    Stall stall_since(u64 begin, Phase phase = Phase::blocked, u32 tid = vcpu) const {
        const bool on_cpu = phase == Phase::vmm;
        Stall stall{{.begin = begin,
                     .end = now,
                     .pid = vmm,
                     .tid = tid,
                     .ending = Exit::Ending::open,
                     .stretches = {{begin, now, phase, on_cpu, false, tickless_cpu}}}};
        stall.split[phase] = now - begin;
        return stall;
    }

    Stall storm_since(u64 begin) const {
        Stall stall = stall_since(begin, Phase::vmm);
        stall.subject = Storm();
        return stall;
    }

    void end(Stall stall, Exit::Ending ending = Exit::Ending::entry) {
        stall.ending = ending;
        cases.on_stall(stall);
    }

    // Does what the flight recorder does, with every file and verdict there at once.
    void poll(const std::vector<Stall>& open = {}) {
        cases.on_poll(open);
        for (const auto& [one, saves_trace, takes_excerpt] : cases.take_actions(now, forever)) {
            notes.push_back(now - origin);
            if (takes_excerpt) excerpts.push_back(now - origin);
            if (takes_excerpt) scope = sampler.prepare_excerpt(one, now);
            one.brief = {.begin = one.stall.begin,
                         .is_finished = one.stall.ending == Exit::Ending::entry};
            one.is_saved = saves;
            if (gives_verdicts) cases.on_verdict(Cases::key_of(one.stall), one.notes, {});
        }
        sampler.tick(now, cases);
        for (const CatchNews& one : cases.take_news(now)) {
            told.push_back(now - origin);
            news.push_back(one);
        }
        now += period;
    }

    // `open` gives the stalls of each poll. Returns for how long stacks were sampled.
    u64 poll_for(u64 time, const std::function<std::vector<Stall>()>& open = {}) {
        u64 sampled = 0;
        for (const u64 until = now + time; now < until;
             sampled += probes.sample_period ? period : 0)
            poll(open ? open() : std::vector<Stall>());
        return sampled;
    }

    u64 hang_for(u64 time, Phase phase = Phase::blocked) {
        return poll_for(time, [&] { return std::vector{stall_since(origin, phase)}; });
    }

    void use_up_the_burst(u64 length) {
        for (u32 tid = 100; tid < 100 + Cases::burst; ++tid)
            end(stall_since(now - length, Phase::vmm, tid));
    }

    static auto at_milliseconds(auto... times) { return ElementsAre(u64(times) * millisecond...); }

    ScriptedProbes probes;
    u64& now = probes.now = origin + period;
    Cases cases{threshold};
    Sampler sampler{probes.source, threshold, {tickless_cpu}};
    bool gives_verdicts = true, saves = true;
    std::vector<u64> notes, excerpts, told;  // when, from the origin
    std::vector<CatchNews> news;
    Scope scope;  // the last
};

TEST_F(Polls, HangGetsFewerAndFewerExcerptsAndThenOnlyNotes) {
    EXPECT_NEAR(hang_for(55 * second), 30 * second, 3 * period);
    EXPECT_THAT(excerpts, at_milliseconds(110, 1110, 4410, 17610, 30010));
    EXPECT_THAT(notes, at_milliseconds(110, 1110, 4410, 14410, 17610, 27610, 30010, 40010, 50010));
    EXPECT_THAT(told, at_milliseconds(5010, 15010, 25010, 35010, 45010));
    EXPECT_EQ(news.at(0).stall.latency, 5010 * millisecond);
    EXPECT_EQ(cases.unfinished().size(), 1U);

    end(stall_since(origin));
    poll();
    EXPECT_EQ(excerpts.size(), 6U);
    EXPECT_EQ(news.back().state, CatchNews::State::ended);
    u64 time = 0;
    for (const CatchNews& one : news) time += one.new_time;
    EXPECT_EQ(time, 55 * second + period);
    EXPECT_THAT(cases.all(), IsEmpty());
}

TEST_F(Polls, OldStallIsSampledLessOften) {
    hang_for(100 * millisecond);
    EXPECT_EQ(probes.sample_period, threshold / 16);
    hang_for(3200 * millisecond);
    EXPECT_NEAR(probes.sample_period, 100 * millisecond, 5 * millisecond);
}

TEST_F(Polls, HangThatIsKilledAfterItsSamplingKeepsItsExcerpts) {
    hang_for(31 * second);
    excerpts.clear();
    end(stall_since(origin), Exit::Ending::abandoned);
    poll();
    EXPECT_THAT(excerpts, IsEmpty());
    EXPECT_THAT(cases.all(), IsEmpty());
}

TEST_F(Polls, KilledVmIsShownAsItWasJustBefore) {
    hang_for(500 * millisecond);
    const u64 killed = now - 3 * millisecond;
    probes.events.push_back(
        {.time = killed, .tid = vmm, .pid = vmm, .type = PROBE_WAKE, .source = PROBE_BY_KILL});
    end(stall_since(origin), Exit::Ending::abandoned);
    poll();
    EXPECT_EQ(scope.snapshot_time, killed - 1);
    EXPECT_THAT(told, at_milliseconds(510));
}

TEST_F(Polls, KillFromBeforeTheStallDatesNoSnapshot) {
    probes.events.push_back(
        {.time = origin, .tid = vmm, .pid = vmm, .type = PROBE_WAKE, .source = PROBE_BY_KILL});
    hang_for(threshold + period);
    EXPECT_EQ(excerpts.size(), 1U);
    EXPECT_EQ(scope.snapshot_time, 0U);
}

TEST_F(Polls, HangThatEndedIsNotListedAsOpenWhileItsVerdictIsAwaited) {
    hang_for(6 * second);
    cases.on_verdict({vcpu, origin}, 1, Catch::Verdict{"outdated"});
    EXPECT_EQ(cases.unfinished().at(0).cause.kind, "");
    gives_verdicts = false;
    end(stall_since(origin));
    poll();
    EXPECT_EQ(cases.all().size(), 1U);
    EXPECT_THAT(cases.unfinished(), IsEmpty());
}

TEST_F(Polls, StallWithoutStretchesIsSampledAndNotAskedAbout) {
    Stall stall = stall_since(now - threshold / 2);
    stall.stretches.clear();
    poll({stall});
    EXPECT_NE(probes.sample_period, 0U);
    EXPECT_THAT(probes.requests, IsEmpty());
}

TEST_F(Polls, CatchWaitsFiveSecondsForTheDisk) {
    saves = false;
    now = origin + second;
    end(stall_since(origin));
    poll_for(100 * second);
    EXPECT_THAT(told, at_milliseconds(6010));
}

TEST_F(Polls, StallThatEndedIsNotToldWithTheVerdictOfItsMiddle) {
    gives_verdicts = false;
    hang_for(threshold + period);
    end(stall_since(origin));
    poll();
    cases.on_verdict({vcpu, origin}, 1, Catch::Verdict{.text = "still asleep", .is_pending = true});
    poll_for(second);
    EXPECT_THAT(news, IsEmpty());
    cases.on_verdict({vcpu, origin}, 2, Catch::Verdict{.text = "asleep on a timer"});
    poll();
    EXPECT_EQ(news.at(0).stall.cause.text, "asleep on a timer");
}

TEST_F(Polls, CatchIsToldAfterAMinuteWithNoVerdict) {
    gives_verdicts = false;
    now = origin + second;
    end(stall_since(origin));
    poll_for(602 * second);
    EXPECT_THAT(told, at_milliseconds(61'010));
    EXPECT_THAT(cases.all(), IsEmpty());
    cases.on_verdict({vcpu, origin}, 1, Catch::Verdict{"late"});
    EXPECT_THAT(cases.all(), IsEmpty());
}

TEST_F(Polls, HangAfterOneWhoseEndNeverCameIsCaught) {
    hang_for(6 * second);
    const u64 next = now;
    poll_for(second, [&] { return std::vector{stall_since(next)}; });
    EXPECT_EQ(cases.caught(), 2U);
    EXPECT_THAT(cases.unfinished(), IsEmpty());
}

TEST_F(Polls, CatchWhoseEndIsLostKeepsItsLastNote) {
    hang_for(500 * millisecond);
    end(stall_since(origin), Exit::Ending::lost);
    poll();
    EXPECT_THAT(notes, at_milliseconds(110));
    EXPECT_EQ(told.size(), 1U);
}

TEST_F(Polls, ExitThatJoinsAWaitForAPageIsNotCaughtAgain) {
    hang_for(500 * millisecond);
    poll({stall_since(origin - millisecond)});
    end(stall_since(origin + 200 * millisecond, Phase::vmm, vcpu + 1));
    end(stall_since(origin - millisecond));
    EXPECT_EQ(cases.caught(), 2U);
}

TEST_F(Polls, StallThatEndsWithinAPollKeepsItsEvents) {
    hang_for(500 * millisecond);
    poll();
    EXPECT_NE(probes.sample_period, 0U);
    poll();
    EXPECT_EQ(probes.sample_period, 0U);
}

TEST_F(Polls, FreezeIsCaughtWhenTheRationIsUsedUp) {
    use_up_the_burst(second);
    EXPECT_EQ(cases.caught(), Cases::burst);
    use_up_the_burst(second - 1);
    EXPECT_EQ(cases.caught(), Cases::burst + Cases::burst / 3);
    EXPECT_EQ(cases.summed(), Cases::burst * 2 / 3);
    const auto gets_trace = [](const auto& one) { return one.second.gets_trace; };
    EXPECT_EQ(u64(std::ranges::count_if(cases.all(), gets_trace)), Cases::burst * 2 / 3);
}

TEST_F(Polls, StormsHaveARationOfTheirOwn) {
    use_up_the_burst(200 * millisecond);
    end(storm_since(now - 200 * millisecond));
    EXPECT_EQ(cases.caught(), Cases::burst / 3 + 1);
}

TEST_F(Polls, HangThatGotNoRationIsSampledOnceCaught) {
    for (const u64 length : {110, 200, 600}) use_up_the_burst(length * millisecond);
    hang_for(second - period);
    EXPECT_FALSE(cases.all().at({vcpu, origin}).is_caught);
    hang_for(period);
    EXPECT_TRUE(cases.all().at({vcpu, origin}).is_caught);
    EXPECT_TRUE(cases.all().at({vcpu, origin}).is_sampled(now));
    EXPECT_THAT(probes.preferred, ElementsAre(vmm));
}

TEST_F(Polls, LongestStallsGetTheirExcerptsFirst) {
    for (const u32 seconds : {1, 3, 2})
        end(stall_since(now - seconds * second, Phase::vmm, seconds));
    std::vector<u32> order;
    for (int turn = 0; turn < 4; ++turn)
        for (const Cases::Action& action : cases.take_actions(now, 1))
            if (action.takes_excerpt) order.push_back(action.on.stall.tid);
    EXPECT_THAT(order, ElementsAre(3, 2, 1));
}

TEST_F(Polls, StormIsSampledOnlyOnceCaughtAndBriefly) {
    const auto storm = [&] { return std::vector{storm_since(origin)}; };
    EXPECT_EQ(poll_for(threshold, storm), 0U);
    EXPECT_NEAR(poll_for(9 * second, storm), 3 * second, 3 * period);
    EXPECT_EQ(scope.covered.begin, origin + threshold + period);
    EXPECT_THAT(probes.requests, IsEmpty());
}

TEST_F(Polls, StormThatSeemedOverGoesOn) {
    saves = false;
    now += second;
    end(storm_since(origin));
    poll({storm_since(origin)});
    EXPECT_FALSE(cases.all().at({vcpu, origin}).has_ended);
}

TEST_F(Polls, NearMissesAreSampledForATenthOfTheTime) {
    const auto near_miss = [&] { return std::vector{stall_since(now - now % threshold)}; };
    poll_for(10 * second, near_miss);
    EXPECT_NEAR(poll_for(200 * second, near_miss), 20 * second, 2 * second);
    EXPECT_EQ(cases.caught(), 0U);
}

TEST_F(Polls, SuspectsThatAreCaughtCostNothing) {
    for (int i = 0; i < 100; ++i) {
        const u64 begin = now;
        EXPECT_EQ(poll_for(threshold + 2 * period, [&] { return std::vector{stall_since(begin)}; }),
                  threshold + 2 * period);
        end(stall_since(begin));
        now += i % 10 ? 0 : 30 * second;
    }
}

TEST_F(Polls, LongWorkIsSampledUntilThePollAfterIt) {
    sampler.cover_long_work();
    EXPECT_EQ(poll_for(second), period);
}

TEST_F(Polls, RecorderThatWasHeldUpReadsBackToItsLastPoll) {
    poll_for(second);
    const u64 last_poll = now - period;
    now += 20 * second;
    end(stall_since(now - second));
    poll();
    EXPECT_LE(probes.read_since, last_poll);
}

TEST_F(Polls, SleepGetsASnapshotAndSoDoesALongOneAfterIt) {
    hang_for(threshold);
    EXPECT_THAT(probes.requests, ElementsAre("stacks"));
    hang_for(period);
    probes.requests.clear();
    const u64 second_sleep = now;
    const auto slept_again = [&] {
        Stall stall = stall_since(origin);
        stall.stretches[0].begin = second_sleep;
        return std::vector{stall};
    };
    poll_for(4 * period, slept_again);
    EXPECT_THAT(probes.requests, IsEmpty());
    poll_for(20 * period, slept_again);
    EXPECT_THAT(probes.requests, ElementsAre("stacks"));
}

TEST_F(Polls, WaitForACpuIsAskedAboutAndAThrottledProcessAsAWhole) {
    hang_for(period, Phase::waiting);
    probes.events.push_back(
        {.time = now, .tid = vmm, .pid = vmm, .type = PROBE_SNAPSHOT, .state = PROBE_THROTTLED});
    hang_for(period, Phase::waiting);
    EXPECT_THAT(probes.requests, ElementsAre("state", "states"));
    hang_for(2 * second, Phase::waiting);
    EXPECT_EQ(probes.requests.back(), "state");
}

TEST_F(Polls, CpuWithoutATickIsInterruptedOnlyWhileTheVcpuRuns) {
    hang_for(period, Phase::vmm);
    hang_for(period, Phase::waiting);
    EXPECT_THAT(probes.requests, ElementsAre("cpu 3", "state"));
}

TEST_F(Polls, HangKeepsItsOwnProcessesEventsAfterItsSampling) {
    for (const u32 tid : {vmm, 99U})
        probes.events.push_back({.time = now, .tid = tid, .pid = tid, .type = PROBE_SNAPSHOT});
    hang_for(40 * second);
    EXPECT_THAT(probes.source.timeline().threads, ElementsAre(testing::Key(vmm)));
    end(stall_since(origin));
    poll_for(2 * second);
    EXPECT_THAT(probes.source.timeline().threads, IsEmpty());
}

}  // namespace
}  // namespace kvmpt
