// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <deque>

#include "detect/storms.h"
#include "recorder/casebook.h"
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
        Sampler* sampler = nullptr;                  // without one, catches have no excerpts
        std::function<void(const CatchNews&)> tell;  // without it, none is diagnosed
        std::launch launch = std::launch::async;
        u64 io_threshold = forever;
    };

    FlightSink(const EventSource& source, Archive& archive, TraceCapture& trace, Losses& losses,
               Options options);

    [[nodiscard]] bool wants_exits() const override { return true; }
    [[nodiscard]] u64 slower_than() const override { return options_.threshold; }
    void on_ordered_events(std::span<const Event> events) override;
    void on_guest_state(const GuestState& state) override;
    void on_exit(const Exit& exit) override { rows_[RowKey::of(exit)].add(exit); }
    void on_failed_request(u32 pid, const FailedRequest& failure) override {
        if (options_.sampler) options_.sampler->source().add_failure(pid, failure);
    }
    void on_stall(const Stall& stall) override;
    void on_vm_gone(const Vm& vm) override;
    void on_counts(const Rows& rows) override;
    void on_disk_counts(const DiskRows& rows) override { add_rows(disk_rows_, rows); }
    void on_unseen_io(const UnseenIo& unseen) override { archive_.add(unseen); }
    void on_run(const Run& run, bool has_ended) override { storms_.add(run, has_ended); }
    [[nodiscard]] bool wants_counts(u64 now) const override {
        return is_period_over(now) || archive_.is_due_to_rotate();
    }

    void start(u64 now) override;
    void tick(u64 now, const OpenStalls& open_stalls) override;
    void stop() override {
        cases_.stop();
        ArchiveSink::stop();
    }
    void finish(u64 now) override;
    [[nodiscard]] u64 snapshots() const override { return cases_.caught(); }
    [[nodiscard]] const Cases& cases() const { return cases_; }
    // Stalls whose notes are not known to be on the disk.
    [[nodiscard]] size_t unsaved() const { return casebook_.unsaved(); }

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
    bool rotates(u64 now) override;
    void end_file(u64 now, bool is_last) override;
    [[nodiscard]] std::vector<GuestState> recent_states_of(u32 tid) const;
    void act(u64 now, size_t most_excerpts);
    void unwind(std::vector<RawExcerpt> excerpts, std::span<const Cases::Action> actions);
    void save_excerpts(u64 patience);
    void watch_disk(u64 now);
    void tell_news(u64 now);
    void cover_long_work() const {
        if (options_.sampler) options_.sampler->cover_long_work();
    }
    void save_windows(u32 cpu, std::span<const Interval> windows, u64 now);
    [[nodiscard]] bool is_period_over(u64 now) const {
        return now >= period_begin_ + period_length_;
    }
    void end_period(u64 now);

    const EventSource& source_;
    Losses& losses_;
    Options options_;
    Cases cases_;
    Storms storms_;
    Unwinders unwinders_;
    Casebook casebook_;
    std::map<u32, Recent> cpus_;
    size_t events_kept_ = 0;
    Rows rows_;
    DiskRows disk_rows_;
    Vms gone_;  // in this period
    u64 period_begin_ = 0, period_length_ = 0;
    std::deque<std::pair<u64, u64>> unsaved_periods_;  // the checkpoint and the exits of each
    u64 rotation_due_since_ = 0;
    // Stock perf takes a round's end to mean that no older record follows, and ours can be old.
    Periodic round_timer_{2 * horizon};
    bool has_new_period_ = false;
};

}  // namespace kvmpt
