// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "sources/bpf_tools.h"
#include "sources/kernel/waits/inspector.h"

struct probes_bpf;
struct ring_buffer;

namespace kvmpt {

// Nothing here waits for another process, takes a lock of one, or fetches a page of one.
class BpfProbes : public Probes {
public:
    // Once a vCPU has slept for `long_sleep`, BPF starts sampling its VMM's stacks by itself.
    // Throws if the kernel refuses the programs.
    explicit BpfProbes(u64 long_sleep);

    void set_vcpu(u32 tid, bool is_vcpu) override;
    void sample_stacks(u64 duration, u64 period) override;
    void prefer(u32 task) override;
    void sample_cpu(u32 cpu) override;
    void read_events(u64 since, Listener& into) override;
    void read_stacks(Listener& into) override;
    void snapshot_states(u32 pid, u32 tid) override;
    void snapshot_stacks(u32 pid, Listener& into) override;
    void inspect(std::vector<Question> questions) override {
        if (inspector_) inspector_->ask(std::move(questions));
    }
    std::string name_of(const Resource& resource) override;

    // Its words that are in memory, or else those that it had when it last made a vCPU.
    [[nodiscard]] std::string command_line_of(u32 pid) const;

private:
    Fd begin_snapshot(u32 pid, u32 only_tid, bool has_stacks);
    void read_ring(u32 cpu, u64 since, Listener& into);
    void take_message(Bytes message);
    int load(u64 long_sleep, bool inspects);
    void attach_notes();

    u32 cpu_count_, ring_slots_;
    std::unique_ptr<probes_bpf, void (*)(probes_bpf*)> programs_;
    std::unique_ptr<ring_buffer, void (*)(ring_buffer*)> messages_;
    Mapping cpus_, events_;
    std::vector<u64> tails_;
    Listener* listener_ = nullptr;   // for the length of read_stacks()
    std::vector<RawStack> waiters_;  // for a lock, until a snapshot knows the holder's tid
    std::vector<Owned<bpf_link, destroy_link>> notes_;
    std::optional<Inspector> inspector_;
};

}  // namespace kvmpt
