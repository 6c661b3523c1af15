// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <deque>

#include "detect/storms.h"
#include "recorder/sinks/archive_sink.h"
#include "recorder/sinks/windows.h"
#include "recorder/triggers/slow_stall.h"
#include "recorder/verdicts/verdicts.h"
#include "stacks/investigator.h"

namespace kvmpt {

// The flight recorder. Saves the records and the trace around what its trigger catches, and only
// counts all other exits.
class FlightSink : public ArchiveSink {
public:
    // Records that are older than this are not written any more.
    static constexpr u64 horizon = 2 * second;

    // Without an investigator, catches have no chains.
    FlightSink(const EventSource& source, Archive& archive, TraceCapture& trace, u64 max_size,
               const SlowStallTrigger& trigger, Investigator* investigator = nullptr,
               Verdicts* verdicts = nullptr);

    [[nodiscard]] bool wants_exits() const override { return true; }
    [[nodiscard]] u64 slower_than() const override { return trigger_.threshold(); }
    void on_ordered_events(std::span<const Event> events) override;
    void on_guest_state(const GuestState& state) override;
    void on_exit(const Exit& exit) override { rows_[RowKey::of(exit)].add(exit); }
    void on_stall(const Stall& stall) override;
    void on_vm_gone(const Vm& vm) override;
    void on_counts(const Rows& rows) override;
    void on_run(const Run& run, bool has_ended) override { storms_.add(run, has_ended); }
    [[nodiscard]] bool wants_counts(u64 now) const override {
        return is_period_over(now) || archive_.is_due_to_rotate();
    }

    void start(u64 now) override;
    void tick(u64 now, const OpenStalls& open_stalls) override;
    void finish(u64 now) override;
    [[nodiscard]] u64 snapshots() const override {
        return trigger_.caught() + storm_trigger_.caught();
    }

private:
    // What one CPU did lately, and is not written yet.
    struct Recent {
        std::deque<Event> events;
        std::deque<GuestState> states;
        std::optional<Event> running;  // says which task ran just before `events`
        u64 switches_until = 0;        // it has had those that the source keeps, up to here

        void add(const Event& event);
        void add(std::span<const ContextSwitch> switches, u16 cpu);
        void forget_oldest();
    };

    // A stall that was caught before its end.
    struct Unfinished {
        Stall stall;  // as it was then
        std::optional<UnwoundChain> chain;
        bool is_in_file = true;
    };

    bool prepare_checkpoint(u64 now, bool has_grown) override;
    void end_file(u64 now, bool is_last) override;
    void find_target(Stall& storm) const;
    void save_catches(u64 now);
    void save_note(const Stall& stall, u64 now);
    void reuse_chain(const Unfinished& earlier);
    void save_progress_of(Stall open, u64 now);
    void save_chains(bool waits);
    void save_windows(u32 cpu, std::span<const Windows::Window> windows, u64 now);
    [[nodiscard]] bool is_period_over(u64 now) const {
        return now >= period_begin_ + period_length_;
    }
    void end_period(u64 now);

    const EventSource& source_;
    // Each has a rate limit of its own, so that storms cannot crowd out slow exits.
    SlowStallTrigger trigger_, storm_trigger_;
    Storms storms_;
    Investigator* investigator_;
    Verdicts* verdicts_;
    std::map<std::pair<u32, bool>, Unfinished> unfinished_;  // by thread, and whether a storm
    Periodic unfinished_timer_{open_stall_period};
    std::map<u32, Recent> cpus_;
    size_t events_kept_ = 0;
    Rows rows_;
    Vms gone_;  // in this period
    u64 period_begin_ = 0, period_length_ = 0;
    // Stock perf takes a round's end to mean that no older record follows, and ours can be old.
    Periodic round_timer_{2 * horizon};
    bool has_unsaved_news_ = false, has_unsaved_catch_ = false;
};

}  // namespace kvmpt
