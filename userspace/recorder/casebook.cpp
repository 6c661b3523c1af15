// SPDX-License-Identifier: GPL-2.0
#include "recorder/casebook.h"

namespace kvmpt {
namespace {

// Watching goes on while the notes of a long failure are written.
constexpr size_t most_rewritten_in_a_poll = 32;

}  // namespace

Casebook::Casebook(Archive& archive, Cases& cases, const Vms& vms, bool diagnoses,
                   std::launch launch)
    : archive_(archive),
      cases_(cases),
      vms_(vms),
      diagnoses_(diagnoses),
      examiner_(archive, vms, launch) {}

void Casebook::write(Unsaved::Note& note, bool has_new_facts) {
    if (archive_.is_down()) return;
    if (has_new_facts) {
        if (note.brief.vm.serial) archive_.writer().introduce(note.brief.vm);
        archive_.writer().add(Note(note.stall));
        archive_.mark_caught();
        if (archive_.index()) archive_.index()->add(note.brief);
    }
    // Each file has the latest, so a hang outlives rotation.
    UnwoundExcerpt* unwound = note.excerpt.get();
    if (unwound && std::exchange(unwound->file, archive_.file()) != archive_.file())
        archive_.add_excerpt(unwound->excerpt, unwound->files);
    note.checkpoint = archive_.next_checkpoint();
    has_news_ = true;
}

void Casebook::save(Case& one, bool has_new_facts) {
    Unsaved::Note note{one.stall, one.brief, one.excerpts.empty() ? nullptr : one.excerpts.back()};
    write(note, std::exchange(one.file, archive_.file()) != archive_.file() || has_new_facts);
    one.is_saved = false;
    unsaved_.put(std::move(note));
}

void Casebook::add_note(Case& one, u64 now) {
    if (!one.brief.vm.serial) one.brief.vm = find_or_empty(vms_, one.stall.vm);
    if (diagnoses_) examiner_.brief(one, now);
    save(one, true);
}

void Casebook::add_excerpt(UnwoundExcerpt unwound) {
    const auto shared = std::make_shared<UnwoundExcerpt>(std::move(unwound));
    for (size_t i = 0; i < shared->notes.size(); ++i) {
        const Scope& scope = shared->excerpt.scopes[i];
        Case* one = cases_.find({scope.tid, scope.begin});
        if (!one) continue;
        one->excerpts.push_back(shared);
        save(*one, false);
        examine(*one, shared->notes[i]);
    }
}

void Casebook::examine(const Case& one, u32 note) {
    if (diagnoses_ && !one.stall.sum)
        examiner_.add(one, note);
    else
        cases_.on_verdict(Cases::key_of(one.stall), note, {});
}

void Casebook::take_verdicts(const std::vector<Examiner::Verdict>& verdicts) {
    for (const auto& [key, note, cause] : verdicts) {
        cases_.on_verdict(key, note, cause);
        Case* one = cases_.find(key);
        if (!one) continue;
        // A new file gets the brief along with the note.
        if (archive_.index() && one->file == archive_.file()) archive_.index()->add(one->brief);
        save(*one, false);
    }
}

void Casebook::tick(u64 now) {
    if (now != forever) now_ = now;
    for (const Cases::Key& key : unsaved_.confirm(archive_.disk().confirmed()))
        if (Case* one = cases_.find(key)) one->is_saved = true;
    if (archive_.is_down() && !was_down_) unsaved_.on_failure(now_);
    was_down_ = archive_.is_down();
    if (!was_down_)
        for (Unsaved::Note* note :
             unsaved_.unwritten(now == forever ? forever : most_rewritten_in_a_poll))
            write(*note, true);
    unsaved_.trim(cases_, [&](const Unsaved::Note& note) {
        Case sum{.stall = note.stall, .brief = {.vm = note.brief.vm}};
        examiner_.brief(sum, now_);
        return sum.brief;
    });
    take_verdicts(examiner_.take(now_));
}

}  // namespace kvmpt
