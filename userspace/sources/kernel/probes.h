// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <string>
#include <vector>

#include "sources/kernel/bpf/clues.h"
#include "timeline/events.h"

namespace kvmpt {

// A thread's stacks at one time, not yet unwound. It can hold guest data, and is never written.
struct RawStack {
    probe_capture head{};
    std::vector<u8> bytes;  // from the user's stack pointer on
    u32 lock_holder = 0;    // of the lock that it sleeps on, where the lock's memory says so
};

// What do the threads of this process wait on? Or with a descriptor, its requests to that file?
struct Question {
    u32 pid = 0;
    i64 fd = -1;
    probe_direction direction = PROBE_ANY_DIRECTION;
    bool may_be_paused = false;

    auto operator<=>(const Question&) const = default;
};

// What keeps the scheduler's events and takes stacks: the BPF programs, or a replay of them.
// Its times are CLOCK_MONOTONIC.
class Probes {
public:
    class Listener {
    public:
        virtual ~Listener() = default;
        // Each CPU's come in order.
        virtual void on_event(const probe_event& event) = 0;
        virtual void on_loss(u64 until) = 0;
        virtual void on_running(u16 cpu, const probe_cpu& running) = 0;
        virtual void on_stack(RawStack stack) = 0;
        virtual void on_cgroup(const probe_cgroup& cgroup) = 0;
        virtual void on_sighting(const Resource& of, Sighting sighting) = 0;
    };

    virtual ~Probes() = default;

    virtual void set_vcpu(u32 tid, bool is_vcpu) = 0;
    // On the whole host, from now on.
    virtual void sample_stacks(u64 duration, u64 period) = 0;
    // For a while, this thread or process comes before others when there is little room for stacks.
    virtual void prefer(u32 task) = 0;
    // Interrupts that CPU.
    virtual void sample_cpu(u32 cpu) = 0;
    // Those since the last call, but no event before `since`.
    virtual void read_events(u64 since, Listener& into) = 0;
    virtual void read_stacks(Listener& into) = 0;
    // Makes an event of each thread's state, or only of one's if `tid` is not 0.
    virtual void snapshot_states(u32 pid, u32 tid) = 0;
    // The same, with the stacks of those that sleep.
    virtual void snapshot_stacks(u32 pid, Listener& into) = 0;
    // A later read_stacks() has the answers, along with what their holders wait on. It may do
    // nothing, if it is asked too often.
    virtual void inspect(std::vector<Question> questions) = 0;
    // Of a disk, a file system, a kernel lock, an IRQ, or any address in the kernel as a handler's.
    virtual std::string name_of(const Resource& resource) = 0;
};

}  // namespace kvmpt
