// SPDX-License-Identifier: GPL-2.0
// Reading another process's files in /proc.
#include "sources/procfs.h"

#include <sched.h>

#include "base/priorities.h"
#include "expect.h"

namespace kvmpt {
namespace {

bool may_run_above_vcpus() {
    constexpr sched_param parameters{priority_above_vcpus};
    return std::async(std::launch::async, sched_setscheduler, 0, SCHED_FIFO, &parameters).get() ==
           0;
}

std::string own_priority() {
    sched_param parameters{};
    sched_getparam(0, &parameters);
    return std::to_string(parameters.sched_priority);
}

// A wait for a CPU for each of many new VMs would overflow the rings of records.
TEST(LockedFiles, AreReadAboveAllVcpusFromTheStart) {
    if (!may_run_above_vcpus()) GTEST_SKIP() << "a real-time priority takes CAP_SYS_NICE";
    const std::string before = own_priority();
    for (int i = 0; i < 100; ++i) ASSERT_EQ(read_unless_locked(own_priority, second).get(), "98");
    EXPECT_EQ(own_priority(), before);
}

}  // namespace
}  // namespace kvmpt
