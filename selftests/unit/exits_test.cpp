// SPDX-License-Identifier: GPL-2.0
#include <linux/kvm.h>

#include "events.h"
#include "expect.h"
#include "model/event_queue.h"
#include "model/statistics.h"

namespace kvmpt {
namespace {

using enum Kind;

TEST(ExitTracker, SplitsAnExit) {
    const Exit one =
        exits_of({at(1, entry), at(10, exit), at(11, to_vmm, KVM_EXIT_IO), at(13, switch_out),
                  at(13, switch_in, 0, 0, other_thread), at(17, wake, other_thread),
                  at(25, switch_in), at(41, from_vmm), at(73, entry)})
            .at(0);
    EXPECT_THAT(one.split.parts, testing::ElementsAre(1 + 32, 2 + 16, 8, 4, 0, 0));
    EXPECT_EQ(one.stretches.at(3).other, Party::on_cpu(other_thread));
}

TEST(ExitTracker, HaltCountsOnlyFromItsWakeUp) {
    const Exit one =
        exits_of({at(1, entry), at(10, exit), at(30, halt_sleep), at(30, switch_out),
                  at(1000, wake), at(1050, switch_in), at(1052, halt_end, 1040), at(1060, entry)})
            .at(0);
    EXPECT_EQ(one.split[Phase::halt_poll], 18U);
    EXPECT_EQ(one.split[Phase::halt_sleep], 970U);
    EXPECT_EQ(one.latency(), 2U + 60);
}

TEST(ExitTracker, HaltOutlastsTheDriftOfKvmsClock) {
    const u64 hour = 3600 * second, drift = 180 * millisecond;
    const Exit one = exits_of({at(1, entry), at(10, exit), at(30, halt_sleep), at(30, switch_out),
                               at(hour, wake), at(hour + 5, switch_in),
                               at(hour + 6, halt_end, hour - drift), at(hour + 7, entry)})
                         .at(0);
    EXPECT_EQ(one.latency(), 27U);
}

TEST(ExitTracker, ExitBeginsAtAPreemptionBeforeItsTracepoint) {
    const std::vector<Exit> exits =
        exits_of({at(1, entry), at(10, switch_out, 0, flag_preempted), at(600, switch_in),
                  at(602, exit, 1, flag_vmx), at(605, entry)});
    ASSERT_EQ(exits.size(), 1U);
    EXPECT_EQ(exits[0].id(), Exit({.begin = 10, .tid = vcpu_thread}).id());
    EXPECT_EQ(exits[0].reason.name(), "EXTERNAL_INTERRUPT");
    EXPECT_THAT(exits[0].split.parts, testing::ElementsAre(5, 0, 590, 0, 0, 0));
}

TEST(ExitTracker, PreemptionWithNoTracepointYetIsAStallAndNoExit) {
    const std::vector<Event> events{at(1, entry), at(10, switch_out, 0, flag_preempted),
                                    at(900, switch_in, 0, 0, other_thread)};
    EXPECT_TRUE(exits_of(events).empty());
    const Stall stall = stalls_of(events).at(0);
    EXPECT_EQ(stall.ending, Exit::Ending::open);
    EXPECT_EQ(stall.split[Phase::waiting], 890U);
    EXPECT_EQ(stall.reason.name(), "unknown");
}

TEST(ExitTracker, SwitchesMakeNoStallWhereRecordsAreMissing) {
    const Event preempted = at(10, switch_out, 0, flag_preempted);
    for (const std::vector<Event>& events :
         {std::vector{at(1, entry), at(2, to_vmm, KVM_EXIT_FAIL_ENTRY), preempted, at(900, wake)},
          std::vector{at(1, entry), at(2, gap), preempted, at(900, wake)},
          std::vector{at(1, entry), preempted, at(800, switch_in), at(900, entry)},
          std::vector{at(1, entry), at(10, switch_out), at(900, switch_in, 0, 0, other_thread)}})
        EXPECT_TRUE(std::ranges::none_of(stalls_of(events), &Stall::has_latency));
}

TEST(ExitTracker, LostRecordsMakeNoSlowExit) {
    EXPECT_FALSE(
        exits_of({at(1, entry), at(2, exit), at(3, gap), at(900, entry)}).at(0).has_latency());
}

TEST(ExitTracker, VmThatEndsSoonOrWhileHaltedWasNotStalled) {
    const auto is_stall = [](const std::vector<Event>& events) {
        return stalls_of(events).at(0).has_latency();
    };
    EXPECT_FALSE(is_stall({at(1, entry), at(2, exit), at(second, thread_end)}));
    EXPECT_TRUE(is_stall({at(1, entry), at(2, exit), at(2 * second, thread_end)}));
    EXPECT_FALSE(is_stall({at(1, entry), at(2, exit), at(3, halt_sleep), at(3, switch_out),
                           at(9 * second, wake), at(9 * second + 1, thread_end)}));
}

TEST(ExitTracker, LostEntryMakesNoGuestRun) {
    EXPECT_EQ(exits_of({at(1, entry), at(2, exit), at(3, gap), at(900, exit)}).at(1).guest_since,
              900U);
}

RC_GTEST_PROP(ExitTracker, PartsAddUpWhateverComes, ()) {
    std::vector<Event> events{at(1, entry), at(2, exit)};
    for (int i = *rc::gen::resize(100, rc::gen::inRange(0, 1500)); i > 0; --i)
        events.push_back(at(events.back().time + *rc::gen::inRange<u64>(0, 50),
                            *rc::gen::element(to_vmm, from_vmm, halt_sleep, wake, halt_end,
                                              page_wait, page_ready, switch_out, switch_in),
                            *rc::gen::inRange<u64>(0, 100),
                            *rc::gen::element<u8>(0, flag_preempted)));
    const Exit one = exits_of(events).at(0);
    RC_ASSERT(one.split.total() == one.end - one.begin);
    RC_ASSERT(one.stretches.size() <= 2 * Exit::max_stretches);
}

RC_GTEST_PROP(EventQueue, Sorts, (const std::vector<u16>& times)) {
    EventQueue timeline;
    std::vector<u16> released, sorted = times;
    for (const u16 time : times) timeline.add(at(time, entry));
    timeline.release(forever, [&](std::span<const Event> events) {
        for (const Event& event : events) released.push_back(event.time);
    });
    std::ranges::sort(sorted);
    RC_ASSERT(released == sorted);
}

RC_GTEST_PROP(Histogram, MedianIsWithinItsStatedError, (std::vector<u32> values)) {
    RC_PRE(!values.empty());
    Histogram histogram;
    for (const u32 value : values) histogram.add(value);
    std::ranges::sort(values);
    const double median = values[(values.size() - 1) / 2];
    RC_ASSERT(std::abs(double(histogram.percentile(50)) - median) <= median * 0.016);
}

TEST(Reasons, FollowTheVendor) {
    const auto name = [](u64 value, u8 vendor) {
        return Reason::of(at(0, exit, value, vendor)).name();
    };
    EXPECT_EQ(name(0x80000021, flag_vmx), "INVALID_STATE");
    EXPECT_EQ(name(0x400, flag_svm), "npf");
    EXPECT_EQ(name(0xffffffff, flag_svm), "invalid_guest_state");
    EXPECT_EQ(name(0x400, flag_vmx), "reason_0x400");
    EXPECT_EQ(name(0x401, flag_vmx), "reason_0x401");
}

}  // namespace
}  // namespace kvmpt
