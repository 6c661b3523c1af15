// SPDX-License-Identifier: GPL-2.0
// Starts threads in both kinds of slice of one long step, as the recorder does when it ends a file.
// Prints how many of them got the ordinary policy. It needs CAP_SYS_NICE.
#include <fmt/format.h>
#include <sched.h>

#include <future>

#include "recorder/pacer.h"

using namespace kvmpt;

namespace {

int own_policy() { return sched_getscheduler(0) & ~SCHED_RESET_ON_FORK; }

}  // namespace

int main() {
    const Pacer pacer(10 * millisecond);
    int started = 0, ordinary = 0;
    for (int round = 0; round < 10; ++round) {
        for (const int slice : {SCHED_FIFO, SCHED_IDLE}) {
            while (own_policy() != slice) continue;
            ++started;
            ordinary += std::async(std::launch::async, own_policy).get() == SCHED_OTHER;
        }
    }
    fmt::print("{} of {} are ordinary\n", ordinary, started);
}
