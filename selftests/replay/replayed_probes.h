// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <random>

#include "stand_in_code.h"

namespace kvmpt::replay {

// What goes wrong in a replay. By default nothing does.
struct Faults {
    u32 seed = 0;
    bool delays_polls = false, drops_events = false, drifts = false;
};

// Gives a recorder what the BPF programs would have, for what it asks and when.
class ReplayedProbes : public Probes {
public:
    ReplayedProbes(std::span<const Item> items, const Capture& capture, const StandInCode& code,
                   const Faults& faults, u64 long_sleep);

    void pass_time_until(u64 time);
    // What to add to their clock to get the recording's, and by how much that may be wrong.
    std::pair<u64, u64> measure_offset();
    [[nodiscard]] bool is_runnable(u32 tid) const;
    [[nodiscard]] std::vector<ContextSwitch> switches(u32 cpu, Interval when, u64 most) const;
    // The threads of this process that live, each with its last event.
    [[nodiscard]] std::vector<probe_event> threads_of(u32 pid) const;

    void set_vcpu(u32 tid, bool is_vcpu) override { threads_[tid].is_vcpu = is_vcpu; }
    void sample_stacks(u64 duration, u64 period) override;
    // A replay has room for every stack.
    void prefer(u32 /*task*/) override {}
    // Every CPU of the captured host had its tick.
    void sample_cpu(u32 /*cpu*/) override {}
    void read_events(u64 since, Listener& into) override;
    void read_stacks(Listener& into) override;
    void snapshot_states(u32 pid, u32 tid) override;
    void snapshot_stacks(u32 pid, Listener& into) override;
    void inspect(std::vector<Question> questions) override;
    std::string name_of(const Resource& resource) override;

private:
    struct Thread {
        probe_event present{};  // with its count of switches, and its state
        bool is_vcpu = false;
        u64 last_sample = 0;
    };

    [[nodiscard]] u64 monotonic(u64 time) const;
    [[nodiscard]] bool is_sampled(u32 pid, u64 time) const;
    void take(const probe_event& event, u64 time);
    void take(const TakenStack& taken, u64 time);
    bool is_missed();
    void add_event(probe_event event, u64 time);
    void add_stack(const TakenStack& taken, u64 time);
    template <typename What>
    const What* snapshot_of(const probe_event& present) const;

    std::span<const Item> items_;  // those still to come
    const Capture& capture_;
    u64 inspected_until_ = 0;
    std::vector<std::pair<Resource, Sighting>> sightings_;
    const StandInCode& code_;
    Faults faults_;
    std::minstd_rand random_;
    double drift_ = 0;
    u64 long_sleep_, now_ = 0, sample_until_ = 0, sample_period_ = 0;
    u64 blocked_since_ = forever;
    std::map<u32, Thread> threads_;
    std::map<u16, probe_cpu> running_;
    std::map<u16, std::vector<ContextSwitch>> switches_;
    std::vector<probe_event> events_;
    std::vector<RawStack> stacks_;
    std::multimap<std::pair<u32, u16>, const Item*> snapshots_;  // by tid and count of switches
    bool has_told_cgroups_ = false;
};

}  // namespace kvmpt::replay
