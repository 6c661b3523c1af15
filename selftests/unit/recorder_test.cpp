// SPDX-License-Identifier: GPL-2.0
// The recorder and its sinks.
#include <sys/resource.h>

#include "expect.h"
#include "recorder/sinks/live_sink.h"
#include "recorder/sinks/metrics_sink.h"
#include "recordings.h"
#include "sources/vm_names.h"
#include "store/directory.h"

namespace kvmpt {
namespace {

using testing::HasSubstr;

TEST_F(Recordings, HoldEveryExit) {
    source.add_exits(1000, 5 * microsecond, millisecond);
    record_all();
    const Summary summary = report();
    EXPECT_EQ(summary.total.exits, 1000U);
    EXPECT_EQ(summary.total.latency.sum(), 1000 * 5 * microsecond);
    EXPECT_EQ(summary.vms.at(0).name, "web1");
    EXPECT_FALSE(summary.losses.any());
}

TEST_F(Recordings, StartTheTraceAfterSwitchesAndBeforeExits) {
    bool is_between = false;
    trace.on_start = [&] { is_between = source.is_only_prepared(); };
    record_all();
    EXPECT_TRUE(is_between);
}

TEST_F(Recordings, BeginWhenExitsAreRecorded) {
    const perfdata::Lineage ended{.pid = 7, .tid = 7, .time = origin - 20 * second};
    FullSink sink(open_archive(source.vms()), trace, 0, false);
    sink.on_sideband({PERF_RECORD_EXIT, 0, bytes_of(ended)}, {7, 7, ended.time});
    source.add_exits(1000, 5 * microsecond, millisecond);
    run(source, sink);
    EXPECT_LT(report().duration, 2 * second);
}

TEST_F(Recordings, StopAtTheirSizeLimit) {
    source.add_exits(10'000, 5 * microsecond, millisecond);
    options.max_size = 400 * kib;
    record_all();
    EXPECT_LT(source.exits(), 10'000U);
    EXPECT_EQ(report().total.exits, source.exits());
}

TEST_F(Recordings, RotateWithinTheirLimitAndLoseNothingBetweenFiles) {
    source.add_exits(8000, 5 * microsecond, millisecond);
    options.keep = 4 * mib;
    record_all();
    EXPECT_GE(trace.new_files, 2U);
    EXPECT_EQ(directory::rotated(options.output).size(), trace.new_files);
    EXPECT_EQ(report().total.exits, 8000U);
}

TEST_F(Recordings, DropTheOldestFiles) {
    source.add_exits(40'000, 5 * microsecond, 100 * microsecond);
    options.keep = 3 * mib;
    record_all();
    std::vector<fs::path> all = directory::rotated(options.output);
    EXPECT_LT(all.size(), trace.new_files);
    all.emplace_back(options.output);
    EXPECT_LE(directory::Usage(all).total(), options.keep);
    EXPECT_EQ(report({.time = format_timestamp(origin + 4 * second) + ","}).total.exits, 1905U);
    EXPECT_REFUSAL(report({.time = "100.0,100.5"}), "outside the recording");
}

TEST_F(Recordings, FlightCatchesTheSlowAndCountsAll) {
    source.add_exits(5000, 5 * microsecond, millisecond);
    source.add_exits(1, 300 * millisecond, millisecond);
    source.add_exits(20'000, 5 * microsecond, millisecond);
    EXPECT_EQ(record_flight(100 * millisecond), 1U);

    const Summary summary = report();
    EXPECT_EQ(summary.total.exits, 25'001U);
    ASSERT_EQ(summary.slowest.size(), 1U);
    EXPECT_EQ(summary.slowest[0].stall.latency(), 300 * millisecond);
    // Once when it passed the threshold, and once at its end.
    EXPECT_THAT(trace.windows, testing::ElementsAre(summary.slowest[0].stall.begin,
                                                    summary.slowest[0].stall.begin));
}

TEST_F(Recordings, FlightKeepsAHangWhenItIsKilled) {
    source.add_exits(100, 5 * microsecond, millisecond);
    source.begin_exit(millisecond);
    source.pass_time(2 * second);
    record_flight(100 * millisecond, true);
    const Summary summary = report();
    EXPECT_EQ(summary.slowest.at(0).stall.ending, Exit::Ending::open);
    // Its first period never ended, and that must not read as a time without exits.
    EXPECT_EQ(summary.duration, 0U);
    EXPECT_TRUE(summary.counts_another_span);
}

TEST_F(Recordings, CompressedCatchIsSavedWithinASecond) {
    options.compress = true;
    source.begin_exit(millisecond);
    source.pass_time(second + 100 * millisecond);
    record_flight(100 * millisecond, true);
    EXPECT_EQ(report().slowest.at(0).stall.ending, Exit::Ending::open);
}

TEST_F(Recordings, LateFlightCatchesAHangWhoseVmWasKilled) {
    source.begin_exit(millisecond);
    source.pass_time(300 * millisecond);
    source.add(Kind::thread_end);
    source.is_late = true;
    EXPECT_EQ(record_flight(100 * millisecond), 1U);
    EXPECT_THAT(told, testing::ElementsAre(HasSubstr("web1 stalled for at least 300ms")));
    EXPECT_EQ(report().slowest.at(0).stall.ending, Exit::Ending::open);
}

TEST_F(Recordings, FlightCatchesNoVmThatEndsQuickly) {
    source.begin_exit(millisecond);
    source.pass_time(99 * millisecond);
    source.add(Kind::thread_end);
    source.pass_time(2 * second);
    EXPECT_EQ(record_flight(100 * millisecond), 0U);
}

TEST_F(Recordings, VcpuThatProvesToHaveBeenIdleIsNoStall) {
    source.add_preempted_halt(300 * millisecond, 700 * millisecond);
    source.add_preempted_halt(300 * millisecond, 20 * second);
    source.add_exits(1, 200 * millisecond, second);
    source.pass_time(second);
    options.keep = gib;
    EXPECT_EQ(record_flight(100 * millisecond), 1U);
    EXPECT_THAT(told, testing::ElementsAre(HasSubstr("web1 stalled for 200ms")));
    for (const bool has_index : {true, false}) {
        ASSERT_EQ(read_catch_index(options.output).has_value(), has_index);
        const std::vector<Incident> found = incidents();
        ASSERT_EQ(found.size(), 1U);
        EXPECT_EQ(found[0].stalls.at(0).latency, 200 * millisecond);
        fs::remove(fs::path(options.output) / directory::catches);
    }
}

TEST_F(Recordings, SlowExitInWhichAPageComesIsFinished) {
    source.begin_exit(millisecond);
    source.pass_time(millisecond);
    for (const Kind kind : {Kind::from_vmm, Kind::page_missing, Kind::entry}) source.add(kind);
    source.begin_exit(microsecond);
    source.pass_time(300 * millisecond);
    for (const Kind kind : {Kind::from_vmm, Kind::page_ready, Kind::entry}) source.add(kind);
    source.pass_time(second);
    EXPECT_EQ(record_flight(100 * millisecond), 1U);
    EXPECT_THAT(told, testing::ElementsAre(HasSubstr("web1 stalled for 300ms")));
    const Summary summary = report();
    ASSERT_EQ(summary.slowest.size(), 1U);
    EXPECT_EQ(summary.slowest[0].stall.ending, Exit::Ending::entry);
}

TEST_F(Recordings, EachCatchIsToldAndListed) {
    source.add_exits(2, 300 * millisecond, 100 * millisecond);
    source.add_exits(1, 7 * second, 5 * second);
    source.add_exits(1000, 5 * microsecond, millisecond);
    options.keep = gib;
    record_flight(100 * millisecond);
    const auto quick = HasSubstr("web1 stalled for 300ms at 20");
    EXPECT_THAT(told, testing::ElementsAre(quick, quick, HasSubstr("web1 stalled for at least 5.0"),
                                           HasSubstr("web1 stalled for 7.00s")));

    for (const bool has_index : {true, false}) {
        ASSERT_EQ(read_catch_index(options.output).has_value(), has_index);
        const std::vector<Incident> found = incidents();
        ASSERT_EQ(found.size(), 2U);
        EXPECT_EQ(found[0].stalls.size(), 2U);
        EXPECT_EQ(found[1].stalls.at(0).latency, 7 * second);
        EXPECT_NEAR(i64(found[1].tally.when.begin - boot), origin + 5800 * millisecond,
                    10 * millisecond);
        EXPECT_EQ(incidents({.at = day_time(8 * second)}).size(), 1U);
        EXPECT_EQ(
            incidents({.vm = "web1", .since = day_time(2 * second), .until = day_time(5 * second)})
                .size(),
            0U);
        EXPECT_REFUSAL(incidents({.vm = "web2"}), "It has: web1");
        EXPECT_REFUSAL(incidents({.until = day_time(-second)}), "nothing was recorded");
        fs::resize_file(fs::path(options.output) / directory::catches, 2100);
    }
}

TEST_F(Recordings, HangIsFoundAtAnyOfItsMoments) {
    source.add_exits(100, 5 * microsecond, millisecond);
    source.begin_exit(millisecond);
    source.pass_time(100 * second);
    options.keep = gib;
    record_flight(100 * millisecond, true);
    for (const u64 time : {second, 50 * second, 95 * second}) {
        EXPECT_EQ(incidents({.at = day_time(time)}).size(), 1U) << time;
        EXPECT_EQ(report({.at = day_time(time)}).slowest.size(), 1U) << time;
    }
    EXPECT_THAT(told.back(), HasSubstr("stalled for at least 95.0s"));
}

TEST_F(Recordings, EachCatchGetsOneVerdictHoweverManyWait) {
    const Vms vms;
    Examiner examiner(open_archive(vms), vms, std::launch::async);
    Case one{.stall = {{.begin = origin, .end = origin + second}}};
    one.stall.split[Phase::vmm] = second;
    for (const u32 note : {1, 2})
        for (one.stall.tid = 1; one.stall.tid <= 1000; ++one.stall.tid) examiner.add(one, note);
    const std::vector<Examiner::Verdict> verdicts = examiner.take_all(3600 * second);
    EXPECT_EQ(verdicts.size(), 1000U);
    for (const Examiner::Verdict& verdict : verdicts)
        EXPECT_TRUE(verdict.cause && verdict.note == 2);
}

TEST(BackgroundThreads, AreHurriedOnlyAfterALongWait) {
    std::vector<int> niceness;
    bool may_raise = false;
    std::thread([&] {
        BackgroundThread thread;
        thread.enter();
        for (const u64 waited : {BackgroundThread::longest_wait, forever}) {
            thread.hurry_if_due(waited);
            niceness.push_back(getpriority(PRIO_PROCESS, gettid()));
        }
        may_raise = setpriority(PRIO_PROCESS, gettid(), 0) == 0;
    }).join();
    if (!may_raise) GTEST_SKIP() << "raising a thread's priority takes CAP_SYS_NICE";
    EXPECT_THAT(niceness, testing::ElementsAre(19, 0));
}

TEST_F(Recordings, IndexCoversOnlyWhatWasRecorded) {
    options.slower_than = millisecond;
    options.keep = gib;
    const Vms vms;
    Archive& open = open_archive(vms);
    const Vm guest{.serial = 1, .name = "guest"};
    open.checkpoint(origin);
    open.note_no_news(origin + 10 * second);
    open.on_vm(guest);
    open.note_no_news(origin + 20 * second);
    open.on_vm_gone(guest);
    open.note_no_news(origin + 30 * second);
    // The files of this hang's start are gone.
    open.index()->add(Catch{.end = origin,
                            .latency = origin,
                            .wall_time = boot,
                            .vm = {.name = "hung"},
                            .from = boot,
                            .until = boot + origin});

    EXPECT_EQ(incidents({.vm = "guest", .at = day_time(15 * second)}).size(), 0U);
    for (const u64 time : {5 * second, 25 * second, -20 * second})
        EXPECT_REFUSAL(incidents({.vm = "guest", .at = day_time(time)}), "nothing of guest");
    EXPECT_EQ(incidents({.at = day_time(-20 * second)}).size(), 1U);
    EXPECT_TRUE(query->selection().days_covered().empty());
    // The recorder still has its lock, but is stuck.
    EXPECT_REFUSAL(incidents({.since = day_time(40 * second)}), "nothing was recorded");
}

TEST(Incidents, ShareACauseAndAMoment) {
    const auto stall = [](const char* vm, u64 time, const char* disk) {
        return Catch{.end = second,
                     .latency = time,
                     .wall_time = time * second,
                     .vm = {.name = vm},
                     .cause = {"disk", "", disk},
                     .from = time * second,
                     .until = (time + 1) * second};
    };
    std::vector<std::vector<std::string>> vms;
    for (const Incident& incident : group_into_incidents(
             {stall("later", 20, "sda"), stall("a", 10, "sda"), stall("elsewhere", 11, "sdb"),
              stall("b", 11, "sda"), stall("a", 12, "sda")}))
        vms.push_back(incident.vm_names());
    EXPECT_EQ(vms, (decltype(vms){{"a", "b"}, {"elsewhere"}, {"later"}}));
}

TEST_F(Recordings, AnswerNamesTheTimeThatWasNotRecorded) {
    source.add_exits(10'000, 5 * microsecond, millisecond);
    record_flight(100 * millisecond);
    incidents({.since = day_time(second), .until = day_time(9 * second)});
    EXPECT_EQ(query->selection().days_missing_text(), "");
    incidents({.since = day_time(-60 * second), .until = day_time(9 * second)});
    EXPECT_THAT(query->selection().days_missing_text(), HasSubstr("nothing was recorded"));
    incidents({.since = day_time(second), .until = day_time(60 * second)});
    EXPECT_THAT(query->selection().days_missing_text(), HasSubstr("nothing was recorded"));
}

TEST_F(Recordings, VmWhoseNameIsNotUtf8CanBeSelected) {
    const std::string name = "caf\xe9";
    source.name = vm_name_in(std::string("qemu\0-name\0", 11) + name);
    source.add_exits(2, 300 * millisecond, millisecond);
    options.keep = gib;
    record_flight(100 * millisecond);
    for (const std::string& typed : {name, incidents().at(0).vm_names().at(0)})
        EXPECT_EQ(incidents({.vm = typed}).size(), 1U);
}

TEST_F(Recordings, IdleVcpusStallIsDatedFromItsWakeUp) {
    source.add_late_wake_up(20 * second, 300 * millisecond);
    source.pass_time(second);
    record_flight(100 * millisecond);
    const Interval when = incidents().at(0).tally.when;
    EXPECT_NEAR(i64(when.begin - boot - origin), 20 * second, 10 * millisecond);
    EXPECT_NEAR(when.length(), 300 * millisecond, millisecond);
    EXPECT_EQ(incidents({.at = day_time(5 * second)}).size(), 0U);
}

TEST_F(Recordings, FlightSumsTheStallsThatGetNoEvidence) {
    source.add_exits(100, 3 * millisecond, millisecond);
    EXPECT_EQ(record_flight(2 * millisecond), Cases::burst / 3);
    u64 stalls = 0, total = 0;
    for (const Incident& incident : incidents()) {
        stalls += incident.tally.stalls;
        total += incident.tally.total;
    }
    EXPECT_EQ(stalls, 100U);
    EXPECT_EQ(total, 300 * millisecond);
    EXPECT_FALSE(report().losses.any());
}

TEST_F(Recordings, FlightCatchesAStormOnce) {
    source.add_exits(500, 5 * microsecond, millisecond);
    source.add_exits(20'000, 18 * microsecond, 2 * microsecond);
    source.add_exits(500, 5 * microsecond, millisecond);
    EXPECT_EQ(record_flight(100 * millisecond), 1U);
    const Summary summary = report();
    ASSERT_EQ(summary.slowest.size(), 1U);
    const Stall& storm = summary.slowest[0].stall;
    EXPECT_NEAR(storm.exits(), 20'000, 1);
    EXPECT_NEAR(storm.latency(), 400 * millisecond, 20 * microsecond);
    EXPECT_EQ(storm.split.total() + storm.storm()->guest_time, storm.latency());
    EXPECT_EQ(summary.total.exits, 21'000U);
}

// Each tick's handler runs for longer than the exit that sets the next tick.
TEST_F(Recordings, FlightCatchesAStormOfFewExitsBetweenTicks) {
    source.add_exits(500, 5 * microsecond, millisecond);
    for (int tick = 0; tick < 400; ++tick) {
        source.add_exits(2, 480 * microsecond, 2 * microsecond);
        source.add_exits(1, 480 * microsecond, 30 * microsecond);
        source.add_exits(1, 2 * microsecond, 30 * microsecond);
    }
    source.add_exits(500, 5 * microsecond, millisecond);
    EXPECT_EQ(record_flight(100 * millisecond), 1U);
    EXPECT_NEAR(report().slowest.at(0).stall.exits(), 1600, 2);
}

TEST_F(Recordings, FlightTakesNoBusyGuestForAStorm) {
    source.add_exits(20'000, 20 * microsecond, 25 * microsecond);
    for (int tick = 0; tick < 1000; ++tick) {
        source.add_exits(3, 200 * microsecond, 2 * microsecond);
        source.add_exits(1, 200 * microsecond, 400 * microsecond);
    }
    for (int burst = 0; burst < 10; ++burst) {
        source.add_exits(1, 5 * microsecond, 60 * millisecond);
        source.add_exits(3000, 18 * microsecond, 2 * microsecond);
    }
    EXPECT_EQ(record_flight(100 * millisecond), 0U);
}

TEST_F(Recordings, HoldAnExcerptThatFitsNoRecord) {
    source.add_exits(1, 300 * millisecond, millisecond);
    source.add_exits(1, 5 * microsecond, millisecond);
    options.slower_than = 100 * millisecond;
    FlightSink sink(source, open_archive(source.vms()), trace, losses, {100 * millisecond});
    const u64 begin = origin + 1 + millisecond;
    Excerpt excerpt{{Scope{vcpu_thread, begin, {begin, forever}}}};
    Timeline::Thread& thread = excerpt.timeline.threads[vcpu_thread];
    thread.events = {{begin, ThreadEvent::Kind::switch_in, ThreadState::running}};
    for (u64 i = 1; i <= 5000; ++i)
        thread.interrupts.push_back({begin + i * 50 * microsecond, 40 * microsecond});
    archive->add_excerpt(excerpt, {});
    run(source, sink);
    EXPECT_EQ(report().slowest.at(0).root_cause().time, 200 * millisecond);
}

TEST_F(Recordings, FlightRateIsRightForAnySpan) {
    source.add_exits(25'000, 5 * microsecond, 995 * microsecond);
    record_flight(100 * millisecond);
    for (const char* span : {"", "1s,1.1s", "9s,11s", "10s,20s", "24s,"}) {
        const Summary summary = report({.time = span});
        EXPECT_NEAR(summary.total.rate(summary.duration), 1000, 5) << span;
    }
}

TEST_F(Recordings, LiveViewCountsEveryExit) {
    source.add_exits(1000, 5 * microsecond, millisecond);
    source.add_exits(1, 300 * millisecond, millisecond);
    LiveSink live;
    run(source, live);
    const LiveSink::Counts counts = live.take();
    EXPECT_EQ(counts.rows.begin()->second.exits, 1001U);
    EXPECT_EQ(counts.longest_stall, 300 * millisecond);
}

TEST_F(Recordings, MetricsCountEveryExit) {
    source.add_exits(1000, 5 * microsecond, millisecond);
    MetricsSink metrics(source.vms(), losses,
                        {.path = directory.path() / "kvmpt.prom", .launch = std::launch::deferred});
    run(source, metrics);
    EXPECT_THAT(read_file(directory.path() / "kvmpt.prom").value_or(""),
                HasSubstr(R"(kvmpt_exits_total{vm="web1",pid="1",reason="IO_INSTRUCTION"} 1000)"));
}

TEST_F(Recordings, MetricsKeepTheStallsOfAnEndedVmUntilItsAlertIsOver) {
    constexpr u64 minute = 60 * second;
    const fs::path path = directory.path() / "kvmpt.prom";
    const Vms running{{1, {.serial = 1, .name = "web1"}}};
    MetricsSink metrics(running, losses, {.path = path, .launch = std::launch::deferred});
    const auto file_after = [&](u64 time) {
        metrics.tick(origin + time, {});
        return read_file(path).value_or("");
    };
    metrics.start(origin);
    for (const char* name : {"web1", "ended"}) metrics.count({{.vm = {.name = name}}});
    EXPECT_THAT(file_after(14 * minute), HasSubstr(R"(kvmpt_stalls_total{vm="ended")"));
    EXPECT_THAT(file_after(16 * minute), testing::Not(HasSubstr("ended")));
    EXPECT_THAT(file_after(1000 * minute), HasSubstr(R"(kvmpt_stalls_total{vm="web1")"));
}

}  // namespace
}  // namespace kvmpt
