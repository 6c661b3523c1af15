// SPDX-License-Identifier: GPL-2.0
#include "recorder/unsaved.h"

#include <set>

#include "recorder/excerpts.h"

namespace kvmpt {
namespace {

constexpr size_t notes_between_trims = 32;

size_t entries_in(const Timeline& timeline) {
    // A thread or a stack takes the memory of this many events.
    constexpr size_t weight = 10;
    size_t count = weight * (timeline.threads.size() + timeline.stacks.size());
    for (const auto& [tid, thread] : timeline.threads) count += thread.events.size();
    for (const auto& [number, cpu] : timeline.cpus) count += cpu.switches.size();
    return count;
}

}  // namespace

void Unsaved::put(Note note) {
    const Cases::Key key = Cases::key_of(note.stall);
    notes_[key] = std::move(note);
    ++put_since_trim_;
}

std::vector<Cases::Key> Unsaved::confirm(u64 checkpoint) {
    std::vector<Cases::Key> saved;
    for (const auto& [key, note] : notes_)
        if (note.checkpoint <= checkpoint) saved.push_back(key);
    for (const Cases::Key& key : saved) notes_.erase(key);
    return saved;
}

void Unsaved::on_failure(u64 now) {
    failed_at_ = now;
    for (auto& [key, note] : notes_) note.checkpoint = forever;
}

std::vector<Unsaved::Note*> Unsaved::longest_first() {
    std::vector<Note*> all;
    all.reserve(notes_.size());
    for (auto& [key, note] : notes_) all.push_back(&note);
    std::ranges::stable_sort(all, std::greater(), [](Note* one) { return one->stall.latency(); });
    return all;
}

std::vector<Unsaved::Note*> Unsaved::unwritten(size_t most) {
    const auto is_written = [](const auto& one) { return one.second.checkpoint != forever; };
    if (std::ranges::all_of(notes_, is_written)) return {};
    std::vector<Note*> all = longest_first();
    std::erase_if(all, [](const Note* one) { return one->checkpoint != forever; });
    all.resize(std::min(all.size(), most));
    return all;
}

void Unsaved::trim(const Cases& cases, const std::function<Catch(const Note&)>& describe) {
    if (put_since_trim_ < notes_between_trims) return;
    put_since_trim_ = 0;
    std::set<const UnwoundExcerpt*> excerpts;
    std::map<u32, Note*> sums;  // by VM
    size_t kept = 0, entries = 0;
    for (Note* note : longest_first()) {
        if (entries >= most_entries && !excerpts.contains(note->excerpt.get()))
            note->excerpt.reset();
        if (note->excerpt && excerpts.insert(note->excerpt.get()).second)
            entries += entries_in(note->excerpt->excerpt.timeline);
        // A stall that a file may have, or that is still to be noted, would count twice in a sum.
        const bool may_be_summed = note->checkpoint == forever &&
                                   !cases.all().contains(Cases::key_of(note->stall)) &&
                                   note->stall.total().begin > failed_at_;
        if (++kept <= most_notes || !may_be_summed) continue;
        const auto [entry, is_first] = sums.try_emplace(note->stall.vm, note);
        if (is_first) continue;
        Note& sum = *entry->second;
        sum.stall = sum_of(sum_of({}, sum.stall), note->stall);
        sum.excerpt.reset();
        notes_.erase(Cases::key_of(note->stall));
    }
    for (const auto& [vm, sum] : sums)
        if (sum->stall.sum) sum->brief = describe(*sum);
}

}  // namespace kvmpt
