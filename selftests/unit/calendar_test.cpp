// SPDX-License-Identifier: GPL-2.0
// Times of day as people type them.
#include "base/calendar.h"

#include <rapidcheck.h>

#include "expect.h"
#include "store/facts.h"

namespace kvmpt {
namespace {

constexpr u64 minute = 60 * second, hour = 60 * minute;
constexpr u64 now = 1'798'468'200 * second;  // 2026-12-28 15:30:00 in Berlin

class Calendar : public testing::Test {
protected:
    static void set_zone(const char* zone) {
        setenv("TZ", zone, 1);
        tzset();
    }
    void SetUp() override { set_zone("CET-1CEST,M3.5.0,M10.5.0/3"); }
    void TearDown() override { set_zone("UTC"); }

    static std::string meaning(const char* text) {
        return format_iso(parse_moment(text, now).time);
    }
};

TEST_F(Calendar, OneMomentHasManySpellings) {
    for (const char* text : {"14:03",
                             " 14:03:00\r\n",
                             "2:03 pm",
                             "today 14:03",
                             "2026-12-28 14:03",
                             "26-12-28 14:03",
                             "2026-12-28\u00a014:03",
                             "2026\u201112\u201128 14:03",
                             "2026-12-28T14:03:00",
                             "Mon 2026-12-28 14:03:00 CET",
                             "2026-12-28T14:03:00.000+01:00",
                             "2026-12-28T14:03:00+0100",
                             "2026-12-28 13:03 UTC",
                             "2026-12-28T13:03:00Z",
                             "2026-12-28 08:03-05:00",
                             "2026-12-28 14:03:00 UTC+01:00",
                             "Dec 28 14:03:00",
                             "Mon 14:03",
                             "Mon Dec 28 14:03:00 CET 2026",
                             "Mon Dec 28 02:03:00 PM CET 2026",
                             "Mon 28 Dec 14:03:00 CET 2026",
                             "Mon 28 Dec 2026 02:03:00 PM CET",
                             "Mon, 28 Dec 2026 14:03:00 +0100",
                             "@1798462980",
                             "-87min",
                             "-1h 27m",
                             "\u22121h27min",
                             "-5220",
                             "87 minutes ago"})
        EXPECT_EQ(meaning(text), "2026-12-28T14:03:00.000+01:00") << text;
}

TEST_F(Calendar, Days) {
    EXPECT_EQ(meaning("yesterday"), "2026-12-27T00:00:00.000+01:00");
    EXPECT_EQ(meaning("2026-07-01"), "2026-07-01T00:00:00.000+02:00");
    EXPECT_EQ(meaning("Dec 31 23:00"), "2025-12-31T23:00:00.000+01:00");
    EXPECT_EQ(meaning("Fri 09:22"), "2026-12-25T09:22:00.000+01:00");
    EXPECT_EQ(meaning("Sunday"), "2026-12-27T00:00:00.000+01:00");
    EXPECT_EQ(meaning("Sat Dec  5 09:22:00 CET 2026"), "2026-12-05T09:22:00.000+01:00");
    EXPECT_EQ(meaning("now"), "2026-12-28T15:30:00.000+01:00");
}

TEST_F(Calendar, MomentIsAsLongAsItsLastDigit) {
    for (const auto& [text, length] :
         std::map<const char*, u64>{{"today", 24 * hour},
                                    {"2026-10-25", 25 * hour},
                                    {"14:03", minute},
                                    {"14:03:05", second},
                                    {"14:03:05.25", 10 * millisecond}}) {
        const Moment moment = parse_moment(text, now);
        EXPECT_EQ(moment.end + 1 - moment.begin, length) << text;
    }
}

TEST_F(Calendar, RefusesWhatIsNoTimeOrTwo) {
    EXPECT_REFUSAL(meaning("2026-10-25 02:30"), "Add CEST for the first, or CET for the second");
    EXPECT_EQ(meaning("2026-10-25 02:30 CEST"), "2026-10-25T02:30:00.000+02:00");
    EXPECT_REFUSAL(meaning("2026-03-29 02:30"), "skipped");
    EXPECT_REFUSAL(meaning("14:03 PST"), "time zone");
    EXPECT_REFUSAL(meaning("2026-02-30"), "does not exist");
    EXPECT_REFUSAL(meaning("Fri 2026-12-28 09:22"), "2026-12-28 is a Monday");
    EXPECT_REFUSAL(meaning("25:00"), "does not exist");
    EXPECT_REFUSAL(meaning("-1M"), "minutes or months");
    for (const char* text : {"", "1h", "1403", "12/11/2026", "14.03", "@", "-"})
        EXPECT_REFUSAL(meaning(text), "like");
}

TEST_F(Calendar, ReadsWhatItPrints) {
    EXPECT_TRUE(rc::check([](u32 seconds) {
        const u64 time = (seconds / 2 + 86'400) * second;
        RC_ASSERT(parse_moment(format_iso(time), now).time == time);
        RC_ASSERT(parse_moment(format_moment(time) + " " + zone_at(time), now).time == time);
    }));
}

TEST(WallClocks, FollowAStep) {
    WallClock clock;
    clock.add(10 * second, now);
    clock.add(20 * second, now + 10 * second);
    clock.add(30 * second, now + hour);
    EXPECT_EQ(clock.at(15 * second), now + 5 * second);
    EXPECT_EQ(clock.at(31 * second), now + hour + second);
    const auto time_at = [&](u64 wall_time) {
        return clock.when_it_showed({wall_time, wall_time}, {0, hour}).begin;
    };
    EXPECT_EQ(time_at(now + 5 * second), 15 * second);
    EXPECT_EQ(time_at(now + hour + second), 31 * second);
    EXPECT_EQ(time_at(now + hour / 2), forever);
    clock.add(40 * second, now - hour);
    EXPECT_EQ(time_at(now + 5 * second), 15 * second);
    EXPECT_EQ(time_at(now - hour), 40 * second);
}

}  // namespace
}  // namespace kvmpt
