// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "recorder/archive/archive.h"
#include "recorder/verdicts/examiner.h"
#include "stacks/unwinding.h"

namespace kvmpt {

// Gives each catch its cause while the recorder runs. It lists that in the recording's index, and
// tells of it once.
class Verdicts {
public:
    using Tell = std::function<void(const Catch&)>;

    Verdicts(Archive& archive, const Vms& vms, ProcessTable& processes, bool expects_chains,
             Tell tell);

    // Call these as the recording gets each note.
    void on_catch(const Stall& stall, u64 now);
    void on_chain(const UnwoundChain& unwound);

    void tick(u64 now);
    void finish();

    // Those that were told, and lately still went on.
    [[nodiscard]] std::vector<Catch> open_stalls() const;

private:
    using Key = std::pair<u64, u32>;  // a stall's begin and tid
    struct Entry {
        Stall stall;
        Catch brief;
        std::shared_ptr<CatchIndexWriter> index;  // of the file with its last note
        u64 caught = 0, noted = 0;
        u64 checkpoints = 0;  // before its last note
        bool awaits_chain = false, was_told = false;
    };

    [[nodiscard]] CatchCase case_of(const Entry& entry, std::shared_ptr<const Chain> chain) const;
    void take(const std::vector<Catch>& verdicts);

    Archive& archive_;
    const Vms& vms_;
    ProcessTable& processes_;
    bool expects_chains_;
    Tell tell_;
    Examiner examiner_;
    std::map<Key, Entry> entries_;
    u64 now_ = 0;
};

// For the journal.
std::string announcement_of(const Catch& one);

}  // namespace kvmpt
