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
// A line in the journal names a command that reads the file, but that file's disk may hang.
constexpr u64 longest_wait_for_disk = 5 * second;
// The timeline is kept for as long as a case waits for its turn.
constexpr u64 longest_wait_for_excerpt = 30 * second;
// The record of a stall's end can be lost.
constexpr u64 longest_silence = 600 * second;

// Each comes at four times the age of the one before, and the last as the sampling ends.
u64 time_of_next_excerpt(const Case& one, u64 now) {
    if (!one.is_sampled(now)) return forever;
    const u64 age = now - one.sampled_since;
    return std::min(now + std::max(3 * age, 1 * second), one.sampled_until());
}

// What ended a stall is worth having even if the time before it was not sampled.
bool has_events(const Case& one, u64 now) {
    return !one.stall.sum && (now < one.sampled_until() || one.stall.ending == Exit::Ending::entry);
}

bool is_lost(const Case& one, u64 now) { return now > one.noted_at + longest_silence; }

bool has_something_to_tell(const Case& one, u64 now) {
    if (one.has_ended || is_lost(one, now)) return !one.end_was_told;
    if (one.told_at) return !one.missed_polls && now >= one.told_at + open_stall_period;
    return one.stall.latency() > longest_wait_for_end || now > one.caught_at + longest_wait_for_end;
}

bool is_ready_to_be_told(const Case& one, u64 now) {
    const u64 waited = now - one.due_since;
    return (!one.awaits_verdict() || waited > longest_wait_for_verdict) &&
           (one.is_saved || waited > longest_wait_for_disk);
}

// Its last note can be seconds old.
Catch brief_as_of_now(const Case& one) {
    Catch brief = one.brief;
    const u64 growth = one.stall.latency() - std::min(one.stall.latency(), brief.latency);
    for (u64* time : {&brief.end, &brief.latency, &brief.total, &brief.until}) *time += growth;
    return brief;
}

CatchNews::State state_of(const Case& one, u64 now) {
    using enum CatchNews::State;
    if (one.stall.ending == Exit::Ending::entry) return ended;
    if (one.stall.is_cut_short) return ended_with_vm;
    return one.has_ended || is_lost(one, now) ? end_is_unseen : goes_on;
}

CatchNews tell(Case& one, u64 now) {
    CatchNews news{brief_as_of_now(one), state_of(one, now), !one.told_at};
    news.new_time = news.stall.total - std::min(news.stall.total, one.told_time);
    one.told_time += news.new_time;
    one.told_at = now;
    one.due_since = 0;
    one.end_was_told = news.state != CatchNews::State::goes_on;
    return news;
}

bool is_closed(const Case& one, u64 now) {
    // A storm that seemed to have died down may go on, and must not be counted again.
    const bool may_go_on = one.stall.storm() && now - one.told_at < open_stall_period;
    return one.end_was_told && (is_lost(one, now) || (!one.awaits_verdict() && !may_go_on));
}

}  // namespace

u64 Case::sampled_until() const {
    return sampled_since + (stall.storm() ? longest_sampling_of_storm : longest_sampling);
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
    const auto [entry, is_new] = cases_.try_emplace(key_of(stall));
    Case& one = entry->second;
    // An earlier recorder may have counted the time from before this one.
    if (is_new) one.told_time = started_ - std::min(started_, stall.begin);
    const Stall earlier = std::exchange(one.stall, stall);
    // The guest states that showed a storm's target may be gone by now.
    if (Storm* storm = one.stall.storm(); storm && earlier.storm()) {
        storm->target = earlier.storm()->target;
        storm->address = earlier.storm()->address;
    }
    one.missed_polls = 0;
    return one;
}

// A vCPU that loses its CPU in a halt seems to wait, until it runs again and goes to sleep.
bool Cases::is_false_alarm(const Case& one, const Stall& now_seen) const {
    return one.is_caught && !one.told_at && !now_seen.storm() && !is_long(now_seen);
}

// Null if there is no evidence to spare for it. An open one is tried again as it grows.
Case* Cases::try_to_catch(const Stall& stall) {
    Ration& ration = stall.storm() ? storms_ration_ : exits_ration_;
    const bool is_admitted = ration.admit(stall.vm, stall.latency(), stall.end);
    // What two recorders share is joined on reading, which a sum could not be.
    const bool is_shared =
        stall.found != Stall::Found::no || (is_ending_ && stall.ending == Exit::Ending::open);
    if (!is_admitted && stall.latency() < shortest_freeze && !is_shared) return nullptr;
    ++caught_;
    Case& one = update(stall);
    one.gets_trace = is_admitted;
    return &one;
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
    if (!was_caught && !is_long(ended)) return;
    Stall stall = ended;
    if (stall.ending == Exit::Ending::abandoned) stall.cut_short();
    const Case* known = find(key_of(stall));
    was_caught |= known && known->is_caught;
    Case* one = was_caught ? &update(stall) : try_to_catch(stall);
    if (!one) return sums_.add(stall);
    one->is_caught = one->has_ended = one->has_news = true;
    one->end_was_told = false;
    one->due_since = 0;
}

void Cases::on_open_stall(const Stall& stall) {
    if (Case* one = find(key_of(stall)); one && is_false_alarm(*one, stall)) {
        if (!std::exchange(update(stall).has_ended, true)) one->has_news = true;
        return;
    }
    for (Case* one : unfinished_like(stall)) {
        if (stall.begin >= one->end_when_caught) continue;
        // An exit that joins a wait for a page, or leaves it, is the same stall with another begin.
        one->missed_polls = 0;
        if (stall.begin == one->stall.begin) update(stall);
        return;
    }
    Case* one = find(key_of(stall));
    if (one && one->is_caught)
        update(stall);  // a storm that seemed to have died down goes on
    else
        one = is_long(stall) ? try_to_catch(stall) : nullptr;
    // Its exits are quick ones, so a storm pays for stacks only once it is caught.
    if (!one && !stall.storm()) update(stall);
    if (!one) return;
    one->is_caught = one->has_news = true;
    one->has_ended = one->end_was_told = false;
    one->end_when_caught = stall.end;
}

void Cases::on_poll(std::span<const Stall> open) {
    for (auto& [key, one] : cases_) ++one.missed_polls;
    for (const Stall& stall : open) on_open_stall(stall);
    std::erase_if(cases_, [](const auto& entry) {
        return !entry.second.is_caught && entry.second.missed_polls > 1;
    });
}

void Cases::add_sums(u64 now) {
    for (const Stall& sum : sums_.take(now))
        cases_.insert_or_assign(key_of(sum), Case{.stall = sum,
                                                  .is_caught = true,
                                                  .has_ended = true,
                                                  .gets_trace = false,
                                                  .has_news = true});
}

std::vector<Cases::Action> Cases::take_actions(u64 now, size_t most_excerpts) {
    add_sums(now);
    std::vector<Case*> catches;
    for (auto& [key, one] : cases_) {
        const bool is_new_catch = one.is_caught && !one.caught_at;
        if (!one.sampled_since || (is_new_catch && now >= one.sampled_until()))
            one.sampled_since = now;
        if (is_new_catch) one.caught_at = now;
        if (one.is_caught) catches.push_back(&one);
    }
    std::ranges::stable_sort(catches, std::greater(),
                             [](Case* one) { return one->stall.latency(); });

    std::vector<Action> actions;
    for (Case* next : catches) {
        Case& one = *next;
        const bool has_news = std::exchange(one.has_news, false);
        const bool goes_on = !one.has_ended && !one.missed_polls;
        const bool wants_excerpt =
            has_news ? has_events(one, now) : goes_on && now >= one.next_excerpt;
        if (wants_excerpt && !one.wants_excerpt_since) one.wants_excerpt_since = now;

        const bool takes_excerpt = one.wants_excerpt_since && most_excerpts;
        const bool gives_up =
            one.wants_excerpt_since && now > one.wants_excerpt_since + longest_wait_for_excerpt;
        // Whoever asks about any moment of a hang finds it, also once the file of its catch is
        // gone.
        const bool is_due_again = goes_on && now >= one.noted_at + open_stall_period;
        if (!has_news && !takes_excerpt && !gives_up && !is_due_again) continue;

        if (takes_excerpt || gives_up) {
            one.wants_excerpt_since = 0;
            one.next_excerpt = time_of_next_excerpt(one, now);
        }
        most_excerpts -= takes_excerpt;
        one.noted_at = now;
        one.is_saved = false;
        ++one.notes;
        actions.push_back({one, has_news && one.gets_trace, takes_excerpt});
    }
    return actions;
}

void Cases::on_verdict(Key key, u32 note, std::optional<Catch::Verdict> cause) {
    Case* one = find(key);
    if (!one || note > one->notes || note < one->judged_note) return;
    one->judged_note = note;
    if (cause && !(cause->is_pending && one->brief.is_finished))
        one->brief.cause = std::move(*cause);
}

void Cases::on_new_file() {
    for (auto& [key, one] : cases_) one.trace_until = 0;
}

std::vector<CatchNews> Cases::take_news(u64 now) {
    std::vector<CatchNews> news;
    for (auto& [key, one] : cases_) {
        one.end_was_told |= one.has_ended && is_false_alarm(one, one.stall);
        if (!one.caught_at || !has_something_to_tell(one, now)) continue;
        if (!one.due_since) one.due_since = now;
        if (now != forever && !is_ready_to_be_told(one, now)) continue;
        news.push_back(tell(one, now));
        const bool outlasts_recorder = now == forever && !one.missed_polls && !one.stall.sum &&
                                       news.back().state == CatchNews::State::end_is_unseen;
        if (outlasts_recorder) left_unfinished_.push_back(news.back().stall);
    }
    std::ranges::sort(news, {}, [](const CatchNews& one) { return one.stall.begin; });
    std::erase_if(cases_, [&](const auto& entry) {
        const Case& one = entry.second;
        if (!is_closed(one, now)) return false;
        caught_ -= is_false_alarm(one, one.stall);
        return true;
    });
    return news;
}

std::vector<Catch> Cases::unfinished() const {
    std::vector<Catch> open = left_unfinished_;
    for (const auto& [key, one] : cases_)
        if (one.told_at && !one.has_ended && one.missed_polls <= 1)
            open.push_back(brief_as_of_now(one));
    return open;
}

bool Cases::has_told_what_it_found() const {
    return std::ranges::none_of(cases_, [](const auto& entry) {
        const Case& one = entry.second;
        return one.stall.found != Stall::Found::no && one.is_caught && !one.has_ended &&
               !one.told_at;
    });
}

}  // namespace kvmpt
