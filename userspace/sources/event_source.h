// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "model/event.h"
#include "perfdata/records.h"

namespace kvmpt {

// From `tsc` on, a CPU's guest reads (host TSC * ratio) + offset.
struct GuestClock {
    u64 tsc = 0, offset = 0, ratio = 0;
};

// Gets what is captured. Each CPU's events come in order, but the CPUs take turns.
class EventListener {
public:
    virtual ~EventListener() = default;

    virtual void on_events(std::span<const Event> events) = 0;
    virtual void on_guest_state(const GuestState&) {}
    virtual void on_guest_clock(u32 /*cpu*/, const GuestClock&) {}
    // Before its first event.
    virtual void on_vm(const Vm&) {}
    virtual void on_vm_gone(const Vm&) {}
    // Records about processes and kernel code, without their origin.
    virtual void on_sideband(const perfdata::Record&, const perfdata::Origin&) {}
};

}  // namespace kvmpt
