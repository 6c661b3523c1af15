// SPDX-License-Identifier: GPL-2.0
#include "pt/steering.h"

#include <sys/ioctl.h>

#include "base/error.h"
#include "base/text.h"
#include "sources/perf_ring.h"

namespace kvmpt {
namespace {

enum AuxAction : u8 { start_paused = 1, pauses = 2, resumes = 4 };

// Debian 12's headers call the field reserved.
perf_event_attr with_action(perf_event_attr attr, u32 action) {
    memcpy(reinterpret_cast<u8*>(&attr) + offsetof(perf_event_attr, aux_sample_size) + 4, &action,
           sizeof(action));
    return attr;
}

std::optional<perf_event_attr> tracepoint(const char* name) {
    const auto id = to_number(read_line(fmt::format("/sys/kernel/tracing/events/kvm/{}/id", name)));
    if (!id) return {};
    // With this period, perf never throttles it.
    return perf_event_attr{.type = PERF_TYPE_TRACEPOINT, .config = *id, .sample_period = 1};
}

Fd join(const Fd& pt, u32 cpu, const char* name, AuxAction action) {
    const auto attr = tracepoint(name);
    Fd event = attr ? open_event(with_action(*attr, action), -1, int(cpu), pt.get()) : Fd();
    check(event.get(), "have {} steer Intel PT on CPU {} (--no-pt does without)", name, cpu);
    control_event(event, PERF_EVENT_IOC_ENABLE);
    return event;
}

// If the kernel will not say, there may be some.
bool has_programs(const Fd& tracepoint) {
    perf_event_query_bpf query{};
    if (ioctl(tracepoint.get(), PERF_EVENT_IOC_QUERY_BPF, &query) < 0) return errno != EOPNOTSUPP;
    return query.prog_cnt;
}

}  // namespace

std::string obstacle_to_steering(const PtUnit& unit) {
    if (!open_event(with_action(unit.attr(true), start_paused), 0, -1) && errno != EBUSY)
        return "this kernel cannot pause Intel PT by itself";
    const auto entry = tracepoint("kvm_entry");
    if (!entry) return "tracefs is not mounted at /sys/kernel/tracing";
    if (has_programs(open_event(*entry, 0, -1)))
        return "a BPF program on kvm_entry could undo the kernel's own pause of Intel PT";
    return "";
}

Steering::Steering(const Fd& pt, u32 cpu)
    : pause_(join(pt, cpu, "kvm_entry", pauses)), resume_(join(pt, cpu, "kvm_exit", resumes)) {}

bool Steering::is_sure() const { return !has_programs(pause_); }

}  // namespace kvmpt
