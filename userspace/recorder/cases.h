// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <memory>

#include "model/catch.h"
#include "model/losses.h"
#include "model/stall.h"

namespace kvmpt {

class CatchIndexWriter;
struct UnwoundExcerpt;

// A stall that is caught, or old enough to be suspected.
struct Case {
    Stall stall;  // as it was last seen
    bool is_caught = false, has_ended = false;
    u32 missed_polls = 0;   // since it was last seen
    u64 sampled_since = 0;  // its stacks are wanted from then on

    // The rest is of a catch.
    u64 caught_at = 0, noted_at = 0, next_excerpt = forever;
    u64 end_when_caught = 0;
    u32 awaited_verdicts = 0;
    bool has_news = false, is_saved = false, was_told = false;
    Catch brief;
    std::shared_ptr<CatchIndexWriter> index;  // of the file with its last note
    std::vector<std::shared_ptr<const UnwoundExcerpt>> excerpts;
    // What the present file has of it.
    u64 trace_until = 0;
    bool lacks_excerpt = false;

    [[nodiscard]] u64 sampled_until() const;
    // It can end between the clock's reading and that of its thread, and is then missed once.
    [[nodiscard]] bool is_sampled(u64 now) const {
        return !has_ended && missed_polls <= 1 && now < sampled_until();
    }
};

// The one table of open stalls. It takes stalls and the time, and says what is to be done.
class Cases {
public:
    using Key = std::pair<u32, u64>;  // the thread, and the stall's begin
    static Key key_of(const Stall& stall) { return {stall.tid, stall.begin}; }
    // Each calls for a note of the stall, and then for one on_verdict().
    struct Action {
        Case& on;
        bool saves_trace = false, takes_excerpt = false;
    };

    // Each catch costs stacks and trace, so a host in trouble must not cause them without end.
    static constexpr u64 burst = 20, refill_period = 3 * second;

    Cases(u64 threshold, Losses& losses) : threshold_(threshold), losses_(losses) {}

    void on_stall(const Stall& ended);
    // With each stall that is under way, be it still below the threshold.
    void on_poll(std::span<const Stall> open);
    std::vector<Action> take_actions(u64 now);
    // The cause stays that of its note if none could be worked out.
    void on_verdict(Key key, std::optional<Catch::Verdict> cause);
    void on_checkpoint();
    void on_new_file();
    // Each catch comes once. With `now` as forever, nothing more is waited for.
    std::vector<Catch> take_announcements(u64 now);

    [[nodiscard]] const std::map<Key, Case>& all() const { return cases_; }
    Case* find(Key key) { return cases_.contains(key) ? &cases_.at(key) : nullptr; }
    // Those that were told, and go on.
    [[nodiscard]] std::vector<Catch> unfinished() const;
    [[nodiscard]] u64 caught() const { return caught_; }

private:
    struct RateLimit {
        u64 tokens = burst, refilled = 0, worst_in_burst = 0;

        bool admit(const Stall& stall);
    };

    bool admit(const Stall& stall);
    std::vector<Case*> unfinished_like(const Stall& stall);
    Case& update(const Stall& stall);
    void on_open_stall(const Stall& stall);

    u64 threshold_;
    Losses& losses_;
    // Each has its own, so that storms cannot crowd out slow exits.
    RateLimit exit_limit_, storm_limit_;
    std::map<Key, Case> cases_;
    u64 caught_ = 0;
};

}  // namespace kvmpt
