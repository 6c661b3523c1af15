// SPDX-License-Identifier: GPL-2.0
#include <linux/kvm.h>

#include "events.h"
#include "expect.h"
#include "model/statistics.h"
#include "model/timeline.h"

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

RC_GTEST_PROP(Timeline, Sorts, (const std::vector<u16>& times)) {
    Timeline timeline;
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
