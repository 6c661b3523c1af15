// SPDX-License-Identifier: GPL-2.0
// Who is sampled in a second of timer interrupts.
#include "sources/kernel/bpf/sample_rate.h"

#include "base/types.h"
#include "expect.h"

namespace kvmpt {
namespace {

// `interrupted` gives the thread that the timer of that number finds on the CPU.
std::map<u32, int> samples_by_thread(u64 period, const std::function<u32(u32)>& interrupted) {
    constexpr u32 timers = 2000;
    probe_sample_rate rate{};
    std::map<u32, int> samples;
    for (u32 timer = 0; timer < timers; ++timer) {
        const u32 tid = interrupted(timer);
        samples[tid] += is_sample_due(&rate, tid, second + timer * second / timers, period);
    }
    return samples;
}

TEST(SampleRate, LoneThreadIsSampledOnceAPeriod) {
    EXPECT_EQ(samples_by_thread(20 * millisecond, [](u32) { return 1; })[1], 50);
}

TEST(SampleRate, ThreadThatOnlyTicksFindIsSampledAsOften) {
    const auto interrupted = [](u32 timer) { return timer % 8 == 3 ? 2 : 1; };
    EXPECT_EQ(samples_by_thread(20 * millisecond, interrupted)[2], 50);
}

TEST(SampleRate, ManyThreadsAddOneSampleATickAtMost) {
    int all = 0;
    for (const auto& [tid, count] : samples_by_thread(millisecond, std::identity())) all += count;
    EXPECT_EQ(all, 1000 + 250);
}

}  // namespace
}  // namespace kvmpt
