// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <functional>

#include "recorder/cases.h"

namespace kvmpt {

// The latest note of each stall that is not known to be on the disk, so that it can be written
// again should the file fail. Past its limits it gives up evidence, and then adds stalls up.
class Unsaved {
public:
    static constexpr size_t most_notes = 4096;
    // Of events and stacks in their excerpts; about 50 MB.
    static constexpr size_t most_entries = 500'000;

    struct Note {
        Stall stall;
        Catch brief;
        std::shared_ptr<UnwoundExcerpt> excerpt;
        u64 checkpoint = forever;  // the one that saves it; forever if no file has it
    };

    void put(Note note);
    // Returns the stalls that are saved by now.
    std::vector<Cases::Key> confirm(u64 checkpoint);
    // The file has failed. Whatever began after `now` can be in no file.
    void on_failure(u64 now);
    // Up to `most` of those that no file has, the longest first.
    std::vector<Note*> unwritten(size_t most);
    // `describe` gives a sum its brief, from that of its longest stall.
    void trim(const Cases& cases, const std::function<Catch(const Note&)>& describe);
    [[nodiscard]] size_t size() const { return notes_.size(); }

private:
    std::vector<Note*> longest_first();

    std::map<Cases::Key, Note> notes_;
    u64 failed_at_ = forever;
    size_t put_since_trim_ = 0;
};

}  // namespace kvmpt
