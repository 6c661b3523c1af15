// SPDX-License-Identifier: GPL-2.0
// Where events come from: the module, a recording, or a test's fake.
#pragma once

#include <set>

#include "model/event.h"
#include "model/losses.h"
#include "model/vm.h"
#include "perfdata/records.h"

namespace kvmpt {

// Gets what a source has. Each CPU's events come in order, but the CPUs may take turns.
class EventListener {
public:
    virtual ~EventListener() = default;
    virtual void on_events(std::span<const Event>) {}
    virtual void on_guest_state(const GuestState&) {}
    virtual void on_guest_clock(u32 /*cpu*/, const GuestClock&) {}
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

    // Returns the time at which its events begin. The listener hears nothing during the call.
    virtual u64 start(EventListener& listener) = 0;
    // Hands over everything up to the time that it returns, and maybe more.
    virtual u64 poll() = 0;
    // Hands over whatever it has held back.
    virtual void stop() {}

    // A live source never ends.
    [[nodiscard]] virtual bool has_ended() const { return false; }
    // Whether the thread is on a run queue right now. Only a live source can tell.
    [[nodiscard]] virtual bool is_runnable(u32 /*tid*/) const { return false; }
    // How many it has handed over.
    [[nodiscard]] virtual u64 exits() const = 0;
    [[nodiscard]] virtual const Vms& vms() const = 0;
};

}  // namespace kvmpt
