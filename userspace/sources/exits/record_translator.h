// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <functional>
#include <unordered_map>

#include "sources/event_source.h"
#include "sources/exits/batch.h"

namespace kvmpt {

// Turns the probes' batches into events.
class RecordTranslator {
public:
    // Gives a VM's serial from its pid and the module's token, or 0 if it is not to be recorded.
    // The token is 0 where only the process is asked about.
    using Identify = std::function<u32(u32 pid, u32 token)>;

    // With a clock, the records' times are TSC values.
    RecordTranslator(EventListener& listener, Losses& losses, Identify identify,
                     std::optional<perfdata::Clock> clock);

    // For a reader that counts: gets each record in place of the listener, wanted or not.
    using TakeStep = std::function<void(const kvmpt_record&, const Event&)>;
    void divert(TakeStep take) { take_step_ = std::move(take); }
    void set_clock(const perfdata::Clock& clock) { clock_ = clock; }

    // Of a CPU that is not `selected`, only wake-ups count.
    void translate(const Batch& batch, bool selected = true);
    // Takes note of a batch from before the recording began.
    void discard(const Batch& batch);
    // Call it after each dump.
    void end_dump();

    [[nodiscard]] u64 exits() const { return exits_; }
    // By the tid of each that had an exit, wanted or not. The caller removes those that end.
    std::map<u32, u32>& pids_of_vcpu_threads() { return pids_of_vcpu_threads_; }

private:
    struct Cpu {
        u64 sequence = 0, dropped = 0, dropped_exits = 0, last_time = 0;
        bool new_drops = false, has_detail = false;
        std::optional<GuestState> state;
        std::optional<GuestClock> clock;
    };
    // What records that follow each other mostly have in common.
    struct Origin {
        u32 pid = 0, token = 0, vm = 0, exiting_tid = 0;
        u16 cpu = 0;
    };
    struct HeldFault {
        GuestState state;
        bool is_old = false;
    };

    Cpu& account(const Batch& batch, Losses& losses);
    static void keep_detail(Cpu& cpu, const kvmpt_detail& detail);
    void use_details(Cpu& cpu, const Event& event, u64 tsc);
    void on_mmio(const Event& event);
    void pass_on();
    size_t offer_repeats(const Event& exit, u32 token, Bytes records);
    void report_gap(u64 time, u32 cpu);

    EventListener& listener_;
    Losses& losses_;
    Identify identify_;
    TakeStep take_step_;
    perfdata::Clock clock_;
    std::unordered_map<u32, Cpu> cpus_;
    std::vector<Event> events_;
    // By tid. Whether a fault is MMIO shows only in a later record.
    std::unordered_map<u32, HeldFault> faults_;
    std::map<u32, u32> pids_of_vcpu_threads_;
    u64 exits_ = 0;
};

}  // namespace kvmpt
