// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <deque>

#include "detect/storms.h"
#include "recorder/examiner.h"
#include "recorder/excerpts.h"
#include "recorder/sampler.h"
#include "recorder/sinks/archive_sink.h"
#include "recorder/sinks/windows.h"

namespace kvmpt {

// The flight recorder. Saves the records and the trace around what is caught, and only
// counts all other exits.
class FlightSink : public ArchiveSink {
public:
    // Records that are older than this are not written any more.
    static constexpr u64 horizon = 2 * second;

    struct Options {
        u64 threshold = 0;
        u64 max_size = 0;
        Sampler* sampler = nullptr;              // without one, catches have no excerpts
        std::function<void(const Catch&)> tell;  // without it, none is diagnosed
        std::launch launch = std::launch::async;
    };

    FlightSink(const EventSource& source, Archive& archive, TraceCapture& trace, Losses& losses,
               Options options);

    [[nodiscard]] bool wants_exits() const override { return true; }
    [[nodiscard]] u64 slower_than() const override { return options_.threshold; }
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
    [[nodiscard]] u64 snapshots() const override { return cases_.caught(); }
    [[nodiscard]] std::vector<Catch> unfinished() const { return cases_.unfinished(); }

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

    bool prepare_checkpoint(u64 now, bool has_grown) override;
    void end_file(u64 now, bool is_last) override;
    [[nodiscard]] std::vector<GuestState> recent_states_of(u32 tid) const;
    void act(u64 now);
    void save_note(Case& one, u64 now);
    void save_excerpt(Case& one);
    void save_excerpts(u64 patience);
    void examine(const Case& one);
    void take_verdicts(const std::vector<Examiner::Verdict>& verdicts, u64 now);
    void cover_long_work() const {
        if (options_.sampler) options_.sampler->cover_long_work();
    }
    void save_windows(u32 cpu, std::span<const Interval> windows, u64 now);
    [[nodiscard]] bool is_period_over(u64 now) const {
        return now >= period_begin_ + period_length_;
    }
    void end_period(u64 now);

    const EventSource& source_;
    Options options_;
    Cases cases_;
    Storms storms_;
    Unwinders unwinders_;
    Examiner examiner_;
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
