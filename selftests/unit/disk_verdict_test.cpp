// SPDX-License-Identifier: GPL-2.0
#include "sources/kernel/waits/disk_verdict.h"

#include <gtest/gtest.h>

#include "base/units.h"

namespace kvmpt {
namespace {

// It takes one request at a time, and is looked at between two of another process's.
Blocker verdict_between_requests(DiskWaiter sleeper) {
    const DiskState disk{.number = 1,
                         .name = "sda",
                         .watched = second,
                         .in_flight = 0,
                         .room = 1,
                         .completions = 40,
                         .latency = 20 * millisecond,
                         .service = 20 * millisecond};
    probe_clues clues{};
    clues.pid = 5;
    clues.disk = disk.number;
    // A load of the future has not faded, however slow this test is.
    const std::array loads{
        probe_load{disk.number, 40UL * PROBE_LOAD_OF_A_REQUEST, UINT64_MAX, {6, "scrubber"}}};
    return judge_disk(clues, sleeper, [&](u32) -> const DiskState& { return disk; }, loads);
}

TEST(DiskVerdict, WaitForRoomShowsTheQueueBetweenTwoRequests) {
    const Blocker verdict = verdict_between_requests({.waits_for_room = true});
    EXPECT_EQ(verdict.kind, Blocker::Kind::disk_queue);
    EXPECT_EQ(verdict.actor, (Actor{6, "scrubber"}));
}

TEST(DiskVerdict, DiskWithoutRequestsExplainsNoOtherWait) {
    EXPECT_EQ(verdict_between_requests({}).kind, Blocker::Kind::none);
    EXPECT_EQ(verdict_between_requests({.is_kernels = true}).kind, Blocker::Kind::none);
}

}  // namespace
}  // namespace kvmpt
