// SPDX-License-Identifier: GPL-2.0
#include "sources/exits/host_clock.h"

#include <sys/ioctl.h>
#include <x86intrin.h>

#include "base/units.h"

namespace kvmpt {
namespace {

Fd open_own(bool with_switches) {
    perf_event_attr attr{
        .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY, .sample_id_all = 1};
    attr.context_switch = with_switches;
    Fd event = open_event(attr, 0, -1);
    check(event.get(), "open a perf event (kvmpt doctor may say why)");
    control_event(event, PERF_EVENT_IOC_ENABLE);
    return event;
}

}  // namespace

// The reading that took the least time is the one that nothing came between.
std::pair<u64, u64> offset_from_monotonic(const std::function<u64()>& other) {
    u64 offset = 0, least_delay = forever;
    for (int attempt = 0; attempt < 3; ++attempt) {
        const u64 before = monotonic_now();
        const u64 time = other();
        const u64 delay = monotonic_now() - before;
        if (delay >= least_delay) continue;
        least_delay = delay;
        offset = time - (before + delay / 2);
    }
    return {offset, least_delay};
}

HostClock::HostClock(bool records_are_monotonic)
    : records_are_monotonic_(records_are_monotonic),
      tsc_(PerfRing(open_own(false), 0, true).clock()) {
    if (tsc_ && !records_are_monotonic) records_ = *tsc_;
    if (tsc_ || records_are_monotonic) return;
    switches_ = open_own(true);
    ring_.emplace(switches_, 16 * page_size, true);
}

u64 HostClock::now() {
    if (tsc_) return tsc_->to_time(__rdtsc());
    if (!ring_) return monotonic_now();
    const auto note = [&](const auto&, const perfdata::Origin& origin) { latest_ = origin.time; };
    ring_->drain(note);
    usleep(1);
    ring_->drain(note);
    return latest_;
}

// NTP steers CLOCK_MONOTONIC, and not the TSC.
const perfdata::Clock& HostClock::of_records() {
    if (!records_are_monotonic_ || !tsc_) return records_;
    const auto [offset, error] = offset_from_monotonic([this] { return now(); });
    if (u64(std::abs(i64(offset - records_.zero))) > error) records_.zero = offset;
    return records_;
}

}  // namespace kvmpt
