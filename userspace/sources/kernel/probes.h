// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "base/files.h"
#include "stacks/captures.h"

struct probes_bpf;
struct ring_buffer;

namespace kvmpt {

// The BPF programs that keep the scheduler's history, and take stacks. Nothing here waits for
// another process, takes a lock of one, or fetches a page of one.
class Probes {
public:
    // Once a vCPU has slept for `long_sleep`, stacks are taken in its process with no word from
    // us. Throws if the kernel refuses the programs.
    explicit Probes(u64 long_sleep);
    ~Probes();

    void set_vcpu(u32 tid, bool is_vcpu);
    // Stacks are taken on the whole host until then.
    void watch(u64 until, u64 sample_period);
    // Adds the events since the last call, but none before `since`.
    void read_history(u64 since, History& into);
    void read_captures(Captures& into);

    // These have an event made of where each thread stands.
    void look_at_thread(u32 pid, u32 tid);
    void look_at_process(u32 pid);
    // So does this, and it takes the stacks of those that sleep.
    void capture_process(u32 pid, Captures& into);
    // Interrupts that CPU.
    void sample(u32 cpu);
    // Its words that are in memory, or else those that it had when it last made a vCPU.
    [[nodiscard]] std::string command_line_of(u32 pid) const;
    // "function" or "function [module]".
    std::string kernel_function(u64 address);

private:
    struct Destroy {
        void operator()(probes_bpf* programs) const;
        void operator()(ring_buffer* ring) const;
    };

    void find_direct_map();
    Fd begin_look(u32 pid, u32 only_tid, bool takes_stacks);
    std::vector<Capture> take_captures(Captures& cgroups);
    void read_ring(u32 cpu, u64 since, History& into);
    void take_message(Bytes message);

    u32 cpu_count_, ring_slots_;
    std::unique_ptr<probes_bpf, Destroy> programs_;
    std::unique_ptr<ring_buffer, Destroy> messages_;
    Mapping cpus_, events_;
    std::vector<u64> tails_;
    // These two are for the length of take_captures().
    Captures* cgroups_ = nullptr;
    std::vector<Capture> taken_;
};

}  // namespace kvmpt
