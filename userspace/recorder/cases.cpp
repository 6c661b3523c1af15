// SPDX-License-Identifier: GPL-2.0
#include "recorder/cases.h"

namespace kvmpt {
namespace {

// A paused VM may stay so for days, and a storm looks the same all along.
constexpr u64 longest_sampling = 30 * second, longest_sampling_of_storm = 3 * second;
// Most stalls end before this, and are then told with their whole length.
constexpr u64 longest_wait_for_end = 5 * second;
// Working out a cause reads programs, whose disk may be what hangs.
constexpr u64 longest_wait_for_verdict = 60 * second;
// The record of a stall's end can be lost.
constexpr u64 longest_silence = 600 * second;

// Each comes at four times the age of the one before, and the last as the sampling ends.
u64 time_of_next_excerpt(const Case& one, u64 now) {
    if (!one.is_sampled(now)) return forever;
    const u64 age = now - one.sampled_since;
    return std::min(now + std::max(3 * age, 1 * second), one.sampled_until());
}

bool is_due_to_be_told(const Case& one, u64 now) {
    const bool is_over = one.has_ended || now > one.caught_at + longest_wait_for_end;
    const bool has_cause = !one.awaited_verdicts || now > one.caught_at + longest_wait_for_verdict;
    return now == forever || (is_over && has_cause && one.is_saved);
}

}  // namespace

u64 Case::sampled_until() const {
    return sampled_since + (stall.storm() ? longest_sampling_of_storm : longest_sampling);
}

// With no token left, only a stall twice as long as any in this burst gets through.
bool Cases::RateLimit::admit(const Stall& stall) {
    const u64 earned = (stall.end - std::min(stall.end, refilled)) / refill_period;
    refilled += earned * refill_period;
    tokens = std::min(burst, tokens + earned);
    if (tokens == burst) worst_in_burst = 0;
    if (!tokens && stall.latency() < 2 * worst_in_burst) return false;
    if (tokens) --tokens;
    worst_in_burst = std::max(worst_in_burst, stall.latency());
    return true;
}

bool Cases::admit(const Stall& stall) {
    if (!(stall.storm() ? storm_limit_ : exit_limit_).admit(stall)) return false;
    ++caught_;
    return true;
}

// A slow exit can be caught before the storm that it ends is known to be over.
std::vector<Case*> Cases::unfinished_like(const Stall& stall) {
    std::vector<Case*> found;
    const auto end = cases_.upper_bound({stall.tid, forever});
    for (auto next = cases_.lower_bound({stall.tid, 0}); next != end; ++next) {
        Case& one = next->second;
        if (one.is_caught && !one.has_ended && !one.stall.storm() == !stall.storm())
            found.push_back(&one);
    }
    return found;
}

Case& Cases::update(const Stall& stall) {
    Case& one = cases_[key_of(stall)];
    const Stall earlier = std::exchange(one.stall, stall);
    // The guest states that showed a storm's target may be gone by now.
    if (Storm* storm = one.stall.storm(); storm && earlier.storm()) {
        storm->target = earlier.storm()->target;
        storm->address = earlier.storm()->address;
    }
    one.missed_polls = 0;
    return one;
}

void Cases::on_stall(const Stall& ended) {
    bool was_caught = false;
    for (Case* one : unfinished_like(ended)) {
        // The quick exits within a wait for a page end before that wait does.
        one->has_ended = ended.begin <= one->stall.begin && ended.end > one->stall.begin;
        was_caught |= one->has_ended;
    }
    // A catch whose end was lost keeps its last note.
    if (ended.ending == Exit::Ending::lost) return;
    if (!was_caught && ended.latency() <= threshold_) return;
    if (!was_caught && !admit(ended)) {
        ++losses_[Loss::triggers];
        return;
    }
    Case& one = update(ended);
    if (ended.ending == Exit::Ending::abandoned) one.stall.cut_short();
    one.is_caught = one.has_ended = one.has_news = true;
}

void Cases::on_open_stall(const Stall& stall) {
    for (Case* one : unfinished_like(stall)) {
        if (stall.begin >= one->end_when_caught) continue;
        // An exit that joins a wait for a page, or leaves it, is the same stall with another begin.
        one->missed_polls = 0;
        if (stall.begin == one->stall.begin) update(stall);
        return;
    }
    const bool is_caught = stall.latency() > threshold_ && admit(stall);
    // Its exits are quick ones, so a storm pays for stacks only once it is caught.
    if (!is_caught && stall.storm()) return;
    Case& one = update(stall);
    if (!is_caught) return;
    one.is_caught = one.has_news = true;
    one.has_ended = false;  // a storm that seemed to have died down may go on
    one.end_when_caught = stall.end;
}

void Cases::on_poll(std::span<const Stall> open) {
    for (auto& [key, one] : cases_) ++one.missed_polls;
    for (const Stall& stall : open) on_open_stall(stall);
    std::erase_if(cases_, [](const auto& entry) {
        return !entry.second.is_caught && entry.second.missed_polls > 1;
    });
}

std::vector<Cases::Action> Cases::take_actions(u64 now) {
    std::vector<Action> actions;
    for (auto& [key, one] : cases_) {
        // The rate limit may have kept it from being caught for longer than it was sampled.
        const bool is_new_catch = one.is_caught && !one.caught_at;
        if (!one.sampled_since || (is_new_catch && now >= one.sampled_until()))
            one.sampled_since = now;
        if (is_new_catch) one.caught_at = now;

        Action action{one, std::exchange(one.has_news, false)};
        const bool goes_on = one.is_caught && !one.has_ended && !one.missed_polls;
        // What ended a stall is worth having even if the time before it was not sampled.
        const bool has_events =
            now < one.sampled_until() || one.stall.ending == Exit::Ending::entry;
        action.takes_excerpt = action.saves_trace ? has_events : goes_on && now >= one.next_excerpt;
        // Whoever asks about any moment of a hang finds it, also once the file of its catch is
        // gone.
        const bool is_due_again = goes_on && now >= one.noted_at + open_stall_period;
        if (!action.saves_trace && !action.takes_excerpt && !is_due_again) continue;

        if (action.takes_excerpt) one.next_excerpt = time_of_next_excerpt(one, now);
        one.noted_at = now;
        one.is_saved = false;
        ++one.awaited_verdicts;
        actions.push_back(action);
    }
    return actions;
}

void Cases::on_verdict(Key key, std::optional<Catch::Verdict> cause) {
    Case* one = find(key);
    if (!one || !one->awaited_verdicts) return;
    --one->awaited_verdicts;
    if (cause) one->brief.cause = std::move(*cause);
}

void Cases::on_checkpoint() {
    for (auto& [key, one] : cases_) one.is_saved = true;
}

void Cases::on_new_file() {
    for (auto& [key, one] : cases_) {
        one.trace_until = 0;
        one.lacks_excerpt = !one.excerpts.empty();
    }
}

std::vector<Catch> Cases::take_announcements(u64 now) {
    std::vector<Catch> news;
    for (auto& [key, one] : cases_)
        if (one.caught_at && is_due_to_be_told(one, now) && !std::exchange(one.was_told, true))
            news.push_back(one.brief);
    std::ranges::sort(news, {}, &Catch::begin);
    std::erase_if(cases_, [&](const auto& entry) {
        const Case& one = entry.second;
        const bool is_settled = one.has_ended && !one.awaited_verdicts;
        return one.was_told && (is_settled || now > one.noted_at + longest_silence);
    });
    return news;
}

std::vector<Catch> Cases::unfinished() const {
    std::vector<Catch> open;
    for (const auto& [key, one] : cases_)
        if (one.was_told && !one.has_ended && one.missed_polls <= 1) open.push_back(one.brief);
    return open;
}

}  // namespace kvmpt
