// SPDX-License-Identifier: GPL-2.0
#include <linux/kvm.h>

#include "model/statistics.h"
#include "model/timeline.h"
#include "model/exit_tracker.h"
#include "expect.h"

namespace kvmpt {
namespace {

using enum Kind;
constexpr u32 vcpu_thread = 7, other_thread = 9;

Event at(u64 time, Kind kind, u64 value = 0, u8 flags = 0, u32 tid = vcpu_thread) {
    return {
        .time = time, .value = value, .pid = 1, .tid = tid, .vm = 1, .kind = kind, .flags = flags};
}

std::vector<Exit> exits_of(const std::vector<Event>& events) {
    std::vector<Exit> exits;
    ExitTracker tracker([&](const Exit& one) { exits.push_back(one); });
    for (const Event& event : events) tracker.add(event);
    tracker.finish(events.back().time);
    return exits;
}

TEST(ExitTracker, SplitsAnExit) {
    const Exit one =
        exits_of({at(1, entry), at(10, exit), at(11, to_vmm, KVM_EXIT_IO), at(13, switch_out),
                  at(13, switch_in, 0, 0, other_thread), at(17, wake, other_thread),
                  at(25, switch_in), at(41, from_vmm), at(73, entry)})
            .at(0);
    EXPECT_THAT(one.split.parts, testing::ElementsAre(1 + 32, 2 + 16, 8, 4, 0, 0));
    EXPECT_EQ(one.stretches.at(3).other_tid, other_thread);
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

TEST(ExitTracker, LostEntryMakesNoGuestRun) {
    EXPECT_EQ(exits_of({at(1, entry), at(2, exit), at(3, gap), at(900, exit)}).at(1).guest_since,
              900U);
}

RC_GTEST_PROP(ExitTracker, PartsAddUpWhateverComes, ()) {
    std::vector<Event> events{at(1, entry), at(2, exit)};
    for (int i = *rc::gen::resize(100, rc::gen::inRange(0, 1500)); i > 0; --i)
        events.push_back(at(
            events.back().time + *rc::gen::inRange<u64>(0, 50),
            *rc::gen::element(to_vmm, from_vmm, halt_sleep, wake, halt_end, switch_out, switch_in),
            *rc::gen::inRange<u64>(0, 100), *rc::gen::element<u8>(0, flag_preempted)));
    const Exit one = exits_of(events).at(0);
    RC_ASSERT(one.split.total() == one.end - one.begin);
    RC_ASSERT(one.stretches.size() <= 2 * Exit::max_stretches);
}

RC_GTEST_PROP(Timeline, Sorts, (const std::vector<u16>& times)) {
    Timeline timeline;
    std::vector<u16> released, sorted = times;
    for (const u16 time : times) timeline.add(at(time, entry));
    timeline.release(forever, [&](const Event& event) { released.push_back(event.time); });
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
    EXPECT_EQ(name(0x80000021, KVMPT_F_VMX), "INVALID_STATE");
    EXPECT_EQ(name(0x400, KVMPT_F_SVM), "npf");
    EXPECT_EQ(name(0xffffffff, KVMPT_F_SVM), "invalid_guest_state");
    EXPECT_EQ(name(0x400, KVMPT_F_VMX), "reason_0x400");
    EXPECT_EQ(name(0x401, KVMPT_F_VMX), "reason_0x401");
}

}  // namespace
}  // namespace kvmpt
