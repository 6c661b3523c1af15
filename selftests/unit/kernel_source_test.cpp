// SPDX-License-Identifier: GPL-2.0
// From the probes' events and stacks to the timeline.
#include "expect.h"
#include "scripted_probes.h"

namespace kvmpt {
namespace {

TEST(KernelSources, TrimTheBusiestThreadAndSayWhatIsUnknown) {
    ScriptedProbes probes;
    probes.events.push_back({.time = 1, .tid = 1, .type = PROBE_SNAPSHOT, .state = PROBE_ASLEEP});
    for (u64 time = 2; time < 600'000; ++time)
        probes.events.push_back(
            {.time = time, .tid = 2, .type = PROBE_SNAPSHOT, .state = PROBE_ASLEEP});
    probes.source.read_events(0);
    const Timeline& timeline = probes.source.timeline();
    EXPECT_EQ(timeline.spans(1, {1, 100}).at(0).state, ThreadState::asleep);
    EXPECT_EQ(timeline.spans(2, {1, 100}).at(0).state, ThreadState::unknown);
}

TEST(KernelSources, BlameNobodyForTheTimeThatAPauseDiscarded) {
    ScriptedProbes probes;
    const u32 hog = 1, bystander = 2;
    const auto switch_at = [&](u64 time, u32 from, u32 to) {
        probes.events.push_back({.time = time,
                                 .tid = from,
                                 .pid = from,
                                 .other = to,
                                 .other_pid = to,
                                 .type = PROBE_SWITCH});
        probes.now = time + 1;
        probes.source.read_events(0);
    };
    switch_at(10, 0, hog);
    switch_at(1000, hog, bystander);
    probes.source.pause({});
    switch_at(1010, bystander, 0);
    const Timeline& timeline = probes.source.timeline();
    EXPECT_EQ(timeline.holders({Resource::Kind::cpu, 0}, {10, 1000}).at(0).tid, std::nullopt);
    EXPECT_EQ(timeline.spans(bystander, {10, 1000}).at(0).state, ThreadState::unknown);
    EXPECT_EQ(timeline.spans(bystander, {1001, 1010}).at(0).state, ThreadState::running);
}

TEST(KernelSources, KnowAsMuchAfterAPauseWithOlderEventsAsWithout) {
    const u32 thread = 1;
    const auto states_after_pause = [&](const std::set<u32>& kept_pids, probe_event next) {
        ScriptedProbes probes;
        probes.events = {{.time = 10, .other = thread, .other_pid = thread, .type = PROBE_SWITCH}};
        probes.source.read_events(0);
        probes.source.pause(kept_pids);
        next.time = 2000;
        next.pid = next.other_pid = thread;
        next.switches = next.other_switches = 40;
        probes.events = {next};
        probes.source.read_events(1000);
        std::vector<std::pair<u64, ThreadState>> states;
        for (const Span& span : probes.source.timeline().spans(thread, {500, 2000}))
            states.emplace_back(span.when.begin, span.state);
        return states;
    };
    using enum ThreadState;
    for (const auto& [next, before] : std::vector<std::pair<probe_event, ThreadState>>{
             {{.tid = thread, .type = PROBE_SWITCH, .state = PROBE_READY}, running},
             {{.other = thread, .type = PROBE_SWITCH}, ready},
             {{.tid = thread, .type = PROBE_WAKE, .state = PROBE_ASLEEP}, asleep},
             {{.tid = thread, .type = PROBE_SNAPSHOT, .state = PROBE_STOPPED}, stopped}}) {
        const auto expected =
            testing::ElementsAre(std::pair(500U, unknown), std::pair(1000U, before));
        EXPECT_THAT(states_after_pause({}, next), expected);
        EXPECT_THAT(states_after_pause({thread}, next), expected);
    }
}

TEST(StackBuffers, ThinOutWithinTheirBudgetAndKeepASignalsSender) {
    StackBuffer buffer;
    buffer.add({{.type = PROBE_SENDER, .tid = 1}});
    for (u64 time = 1; time < 400; ++time)
        buffer.add({{.tid = u32(time < 200 ? 1 : time), .time = time}, std::vector<u8>(mib)});
    size_t kept = 0;
    for (u32 tid = 0; tid < 400; ++tid) kept += buffer.of(tid).size();
    EXPECT_LE(kept, 65U);
    EXPECT_EQ(buffer.of(1).at(0)->head.type, PROBE_SENDER);
    EXPECT_EQ(buffer.of(399).size(), 1U);
}

RC_GTEST_PROP(ClockMaps, KeepThePastAndTheOrderAndFollowTheClock, ()) {
    ClockMap map;
    u64 monotonic = second, offset = second;
    map.correct(monotonic + offset, offset, 0);
    for (int steps = *rc::gen::inRange(1, 2000); steps > 0; --steps) {
        monotonic += 100 * millisecond;
        const u64 before = map.to_recording(monotonic - 1);
        offset += *rc::gen::resize(100, rc::gen::inRange<i64>(-50'000, 50'000));
        map.correct(monotonic + offset, offset, 0);
        RC_ASSERT(map.to_recording(monotonic - 1) == before);
        RC_ASSERT(map.to_recording(monotonic + 1) > before);
        RC_ASSERT(map.to_recording(monotonic + millisecond) == monotonic + millisecond + offset);
    }
}

}  // namespace
}  // namespace kvmpt
