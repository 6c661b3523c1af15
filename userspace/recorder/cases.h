// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <memory>

#include "model/catch.h"
#include "recorder/ration.h"
#include "recorder/sums.h"

namespace kvmpt {

struct UnwoundExcerpt;

// A stall that is caught, or old enough to be suspected; or a sum of stalls.
struct Case {
    Stall stall;  // as it was last seen
    bool is_caught = false, has_ended = false;
    u32 missed_polls = 0;   // since it was last seen
    u64 sampled_since = 0;  // its stacks are wanted from then on

    // The rest is of a catch.
    bool gets_trace = true;
    u64 caught_at = 0, noted_at = 0, next_excerpt = forever;
    u64 end_when_caught = 0;
    bool has_news = false, is_saved = false;
    u64 wants_excerpt_since = 0;
    u32 notes = 0, judged_note = 0;
    Catch brief;
    u64 wall_offset = 0;
    std::vector<std::shared_ptr<UnwoundExcerpt>> excerpts;
    // What has been told of it.
    u64 due_since = 0, told_at = 0, told_time = 0;
    bool end_was_told = false;
    // The file with its last note, and how much of its trace the present one has.
    u64 file = 0, trace_until = 0;

    [[nodiscard]] u64 sampled_until() const;
    // It can end between the clock's reading and that of its thread, and is then missed once.
    [[nodiscard]] bool is_sampled(u64 now) const {
        return !has_ended && missed_polls <= 1 && now < sampled_until();
    }
    [[nodiscard]] bool awaits_verdict() const { return wants_excerpt_since || judged_note < notes; }
};

// The one table of open stalls. It takes stalls and the time, and says what is to be done.
// Evidence is rationed, and facts are not: a stall over the threshold is a catch, or part of a sum.
class Cases {
public:
    using Key = std::pair<u32, u64>;  // the thread, and the stall's begin
    static Key key_of(const Stall& stall) { return {stall.tid, stall.begin}; }
    // Each calls for a note of the stall. That needs an on_verdict(), unless an excerpt is to come.
    struct Action {
        Case& on;
        bool saves_trace = false, takes_excerpt = false;
    };

    // Each catch costs stacks and trace, so a host in trouble must not cause them without end.
    static constexpr u64 burst = 60, refill_period = 1 * second;

    explicit Cases(u64 threshold, u64 io_threshold = forever)
        : threshold_(threshold), io_threshold_(io_threshold) {}

    void start(u64 now) { started_ = now; }
    // An open stall that comes after this is cut off by the end of the recording.
    void stop() { is_ending_ = true; }
    void on_stall(const Stall& ended);
    // With each stall that is under way, be it still below the threshold.
    void on_poll(std::span<const Stall> open);
    // For the end of a recording.
    void end_sums() { add_sums(forever); }
    // The longest stalls come first, and those past `most_excerpts` get theirs at a later call.
    std::vector<Action> take_actions(u64 now, size_t most_excerpts);
    // The cause stays that of its note if none could be worked out.
    void on_verdict(Key key, u32 note, std::optional<Catch::Verdict> cause);
    void on_new_file();
    // With `now` as forever, nothing more is waited for.
    std::vector<CatchNews> take_news(u64 now);

    [[nodiscard]] const std::map<Key, Case>& all() const { return cases_; }
    Case* find(Key key) { return cases_.contains(key) ? &cases_.at(key) : nullptr; }
    // Those that were told, and go on or did when the recording ended.
    [[nodiscard]] std::vector<Catch> unfinished() const;
    // Until then, that list may lack hangs that an earlier recorder had.
    [[nodiscard]] bool has_told_what_it_found() const;
    [[nodiscard]] u64 caught() const { return caught_; }
    [[nodiscard]] u64 summed() const { return sums_.stalls(); }

private:
    std::vector<Case*> unfinished_like(const Stall& stall);
    Case& update(const Stall& stall);
    [[nodiscard]] bool is_false_alarm(const Case& one, const Stall& now_seen) const;
    Case* try_to_catch(const Stall& stall);
    void on_open_stall(const Stall& stall);
    void add_sums(u64 now);

    [[nodiscard]] bool is_long(const Stall& stall) const {
        return stall.latency() > (stall.io() ? io_threshold_ : threshold_);
    }

    u64 threshold_, io_threshold_;
    // Each has its own, so that storms cannot crowd out slow exits.
    Ration exits_ration_{burst, refill_period}, storms_ration_{burst, refill_period};
    Sums sums_;
    std::map<Key, Case> cases_;
    std::vector<Catch> left_unfinished_;
    u64 started_ = 0, caught_ = 0;
    bool is_ending_ = false;
};

}  // namespace kvmpt
