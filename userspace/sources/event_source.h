// SPDX-License-Identifier: GPL-2.0
// Where events come from: the live host, or a test's fake.
#pragma once

#include <kvmpt_area.h>

#include <set>

#include "base/interval.h"
#include "model/event.h"
#include "model/losses.h"
#include "model/statistics.h"
#include "model/vm.h"
#include "perfdata/records.h"
#include "store/repeats.h"

namespace kvmpt {

// Entering and leaving a guest takes a CPU about this long. In a run, it is neither side's time.
constexpr u64 crossing = 2 * microsecond;

// Quick exits of one thread that may be a storm. Its times are nanoseconds.
struct Run {
    HostTime whose;  // has the thread, the vCPU, the vendor, and one stretch near its end
    kvmpt_run tally{};
};

// KVM's own part is what the others leave of `latency`.
inline TimeSplit split_of(const kvmpt_parts& parts, u64 latency) {
    const u64 others = parts.vmm + parts.waiting + parts.blocked;
    return {{latency - std::min(latency, others), parts.vmm, parts.waiting, parts.blocked,
             parts.halt_poll, parts.halt_sleep}};
}

// Gets what a source has. Each CPU's events come in order, but the CPUs may take turns.
class EventListener {
public:
    virtual ~EventListener() = default;
    virtual void on_events(std::span<const Event>) {}
    // Those that it leaves come as events.
    virtual void take_repeats(Repeats&) {}
    virtual void on_guest_state(const GuestState&) {}
    virtual void on_guest_clock(u32 /*cpu*/, const GuestClock&) {}

    // A source that counts quick exits by itself has no events of them, but these three.
    virtual void on_counts(const Rows&) {}
    virtual void on_run(const Run&, bool /*has_ended*/) {}
    // The events so far of exits that are under way, and may yet be only counted. Kind::left ends
    // each.
    virtual void on_open_exits(std::span<const Event>) {}

    // Before its first event.
    virtual void on_vm(const Vm&) {}
    virtual void on_vm_gone(const Vm&) {}
    // Records about processes and kernel code, without their origin.
    virtual void on_sideband(const perfdata::Record&, const perfdata::Origin&) {}
    // Something was plugged in, which may have been a module. These CPUs came online.
    virtual void on_host_change(const std::set<u32>& /*cpus*/) {}
};

class EventSource {
public:
    virtual ~EventSource() = default;

    // Starts what a trace cannot be decoded without.
    virtual void prepare() {}
    // Returns the time at which its events begin. The listener hears nothing during the call.
    virtual u64 start(EventListener& listener) = 0;
    // Hands over everything up to the time that it returns, and maybe more.
    virtual u64 poll() = 0;
    // Hands over whatever it has held back.
    virtual void stop() {}

    // Hands over the counts since the last call, if it keeps any.
    virtual void report_counts() {}

    // Whether the thread is on a run queue right now. Only a live source can tell.
    [[nodiscard]] virtual bool is_runnable(u32 /*tid*/) const { return false; }
    // A source that counts has the context switches of vCPU threads alone among its events, and
    // knows each CPU's latest ones of any task.
    [[nodiscard]] virtual bool keeps_switches() const { return false; }
    // The latest `most` within `when`, and the one before them.
    [[nodiscard]] virtual std::vector<ContextSwitch> switches(u32 /*cpu*/, Interval /*when*/,
                                                              u64 /*most*/) const {
        return {};
    }
    [[nodiscard]] virtual const Vms& vms() const = 0;
};

}  // namespace kvmpt
