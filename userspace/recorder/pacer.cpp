// SPDX-License-Identifier: GPL-2.0
#include "recorder/pacer.h"

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/timerfd.h>

#include "base/error.h"
#include "base/priorities.h"

namespace kvmpt {
namespace {

constexpr int niceness = -15;

// Threads that it starts get neither a real-time priority nor its niceness.
bool set_policy(pid_t thread, int policy, int priority = 0) {
    const sched_param parameters{priority};
    return sched_setscheduler(thread, policy | SCHED_RESET_ON_FORK, &parameters) == 0;
}

// One that began in an idle slice would keep that policy, and the step may be waiting for it.
void make_new_threads_ordinary() {
    const sched_param no_priority{};
    pthread_attr_t attributes;
    pthread_getattr_default_np(&attributes);
    pthread_attr_setinheritsched(&attributes, PTHREAD_EXPLICIT_SCHED);
    pthread_attr_setschedpolicy(&attributes, SCHED_OTHER);
    pthread_attr_setschedparam(&attributes, &no_priority);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
}

}  // namespace

Pacer::Pacer(u64 slice)
    : slice_(slice), timer_(check(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "create a timer")) {
    if ((sched_getscheduler(0) & ~SCHED_RESET_ON_FORK) != SCHED_OTHER) return;
    // Leaving the idle policy takes this right too.
    if (setpriority(PRIO_PROCESS, thread_, niceness) < 0) return;
    if (!set_policy(thread_, SCHED_FIFO, watchdogs_priority)) return;
    make_new_threads_ordinary();
    watchdog_ = std::thread(&Pacer::watch, this);
    const sched_param parameters{watchdogs_priority};
    pthread_setschedparam(watchdog_.native_handle(), SCHED_FIFO, &parameters);
    arm(slice_);
    set_policy(thread_, SCHED_OTHER);
}

Pacer::~Pacer() {
    if (!watchdog_.joinable()) return;
    has_ended_ = true;
    arm(1);
    watchdog_.join();
}

void Pacer::arm(u64 time) const {
    const itimerspec once{.it_value = {time_t(time / second), long(time % second)}};
    timerfd_settime(timer_.get(), 0, &once, nullptr);
}

// The timer is always set when the policy changes, so whichever way a race goes, it fires again.
void Pacer::rest(u64 sleep) {
    if (!watchdog_.joinable()) return;
    ++steps_;
    arm(sleep + slice_);
    if (is_overdue_.exchange(false)) set_policy(thread_, SCHED_OTHER);
}

void Pacer::watch() {
    u64 step = forever;
    bool is_raised = false;
    for (u64 count = 0; TEMP_FAILURE_RETRY(read(timer_.get(), &count, sizeof(count))) > 0;) {
        if (has_ended_) break;
        const u64 last_step = std::exchange(step, steps_);
        is_raised = step != last_step || !is_raised;
        set_policy(thread_, is_raised ? SCHED_FIFO : SCHED_IDLE,
                   is_raised ? priority_above_vcpus : 0);
        is_overdue_ = true;
        arm(slice_);
    }
    set_policy(thread_, SCHED_OTHER);
}

}  // namespace kvmpt
