// SPDX-License-Identifier: GPL-2.0
// What is rationed: the journal's lines, and evidence.
#include "recorder/journal.h"

#include "expect.h"
#include "wording/incidents.h"

namespace kvmpt {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class Journals : public testing::Test {
protected:
    CatchNews stall(u32 vm, u64 length, const std::string& disk = "sda") const {
        return {{.tid = vm,
                 .begin = now - length,
                 .end = now,
                 .latency = length,
                 .wall_time = now - length,
                 .is_finished = true,
                 .vm = {.serial = vm, .name = fmt::format("vm{}", vm)},
                 .cause = {"disk", "waiting for disk " + disk, disk, 1},
                 .total = length,
                 .from = now - length,
                 .until = now},
                CatchNews::State::ended};
    }
    void pass(u64 time) {
        for (const u64 until = now + time; now < until; now += 10 * millisecond) journal.tick(now);
    }

    u64 now = 1'800'000'000 * second;
    std::vector<std::string> lines;
    Journal journal{[this](const JournalLine& line) { lines.push_back(announcement_of(line)); }};
};

TEST_F(Journals, HaveOneLineForAnIncidentOfManyVms) {
    for (u32 vm = 1; vm <= 40; ++vm) journal.add(stall(vm, 2 * second + vm), now);
    pass(100 * second);
    EXPECT_THAT(lines,
                ElementsAre(AllOf(HasSubstr("vm40 stalled for 2.00s"),
                                  HasSubstr("40 stalls cost 80.0s"), HasSubstr("and 36 more"))));
}

TEST_F(Journals, GiveTheSpanAndTotalOfStallsInARow) {
    for (int count = 0; count < 17; ++count) {
        pass(700 * millisecond);
        journal.add(stall(1, 650 * millisecond), now);
    }
    pass(100 * second);
    EXPECT_THAT(lines,
                ElementsAre(HasSubstr("650ms"), HasSubstr("17 stalls cost 11.1s in the 11.9s")));
}

TEST_F(Journals, TellAHangOnceAndThenItsEnd) {
    for (const u64 age : {5, 15, 25, 35}) {
        CatchNews hang = stall(1, age * second);
        hang.state = CatchNews::State::goes_on;
        hang.stall.is_finished = false;
        hang.is_first = age == 5;
        journal.add(hang, now);
        pass(10 * second);
    }
    CatchNews end = stall(1, 45 * second);
    end.is_first = false;
    journal.add(end, now);
    pass(10 * second);
    EXPECT_THAT(lines, ElementsAre(HasSubstr("for at least 5.00s"),
                                   AllOf(HasSubstr("for 45.0s"), HasSubstr("it has ended"))));
}

TEST_F(Journals, StayReadableAndTellAFreezeBesideEndlessNoise) {
    for (u32 turn = 0; turn < 6000; ++turn) {
        journal.add(stall(1 + turn % 50, 15 * millisecond, std::to_string(turn)), now);
        if (turn == 3000) journal.add(stall(99, 1200 * millisecond), now);
        pass(100 * millisecond);
    }
    EXPECT_LE(lines.size(), 30 + 60 + 12U);
    EXPECT_THAT(lines, testing::Contains(HasSubstr("vm99 stalled for 1.20s")));
    EXPECT_THAT(lines, testing::Contains(HasSubstr("of various causes")));
}

TEST(Rations, LeaveEachVmItsShareAndRefill) {
    Ration ration(60, second);
    u64 noisy = 0, now = second;
    for (; now < 600 * second; now += 10 * millisecond) {
        for (u32 vm = 1; vm <= 20; ++vm) noisy += ration.admit(vm, 15 * millisecond, now);
        if (now % (10 * second)) continue;
        EXPECT_TRUE(ration.admit(100 + u32(now / second), 15 * millisecond, now)) << now;
    }
    EXPECT_THAT(noisy, AllOf(testing::Ge(300U), testing::Le(600U)));
    EXPECT_TRUE(ration.admit(1, 500 * millisecond, now));
    EXPECT_TRUE(ration.admit(1, 15 * millisecond, now + 3600 * second));
}

TEST(Rations, DoNotShrinkWithEachVmThatHasComeAndGone) {
    constexpr u32 hour = 3600, resident = 0;
    Ration ration(60, second);
    std::array<u64, 8> admitted_by_hour{};
    for (u32 turn = 0; turn < admitted_by_hour.size() * hour; ++turn) {
        admitted_by_hour.at(turn / hour) += ration.admit(resident, second, turn * second);
        if (turn % 3) ration.admit(1 + turn, second, turn * second);
    }
    EXPECT_THAT(admitted_by_hour, testing::Each(testing::Ge(30U)));
}

}  // namespace
}  // namespace kvmpt
