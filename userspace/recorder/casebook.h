// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "recorder/examiner.h"
#include "recorder/excerpts.h"
#include "recorder/unsaved.h"

namespace kvmpt {

// Writes the notes, excerpts and causes of cases into the recording, and again if its file fails.
class Casebook {
public:
    // Without `diagnoses`, cases get no brief and no cause. `launch` may defer that work to tick().
    Casebook(Archive& archive, Cases& cases, const Vms& vms, bool diagnoses, std::launch launch);

    void add_note(Case& one, u64 now);
    // For each case that it is of.
    void add_excerpt(UnwoundExcerpt unwound);
    // For a note that gets no excerpt.
    void examine(const Case& one, u32 note);
    // Call it at each poll. With `now` as forever, it writes all that it still can.
    void tick(u64 now);
    void await_verdicts(u64 patience) { take_verdicts(examiner_.take_all(patience)); }

    // Whether anything was added since the last call.
    bool take_news() { return std::exchange(has_news_, false); }
    [[nodiscard]] bool is_busy() const { return examiner_.is_busy(); }
    [[nodiscard]] size_t unsaved() const { return unsaved_.size(); }

private:
    void write(Unsaved::Note& note, bool has_new_facts);
    void save(Case& one, bool has_new_facts);
    void take_verdicts(const std::vector<Examiner::Verdict>& verdicts);

    Archive& archive_;
    Cases& cases_;
    const Vms& vms_;
    bool diagnoses_;
    Examiner examiner_;
    Unsaved unsaved_;
    u64 now_ = 0;
    bool has_news_ = false, was_down_ = false;
};

}  // namespace kvmpt
