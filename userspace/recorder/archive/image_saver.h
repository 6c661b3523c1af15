// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <set>
#include <thread>

#include "sources/mapped_code.h"

namespace kvmpt {

// Copies programs and libraries into a recording, once per build id, on a thread of its own.
class ImageSaver {
public:
    // If `is_lasting`, stock perf is pointed to a copy wherever the original is out of its reach.
    ImageSaver(fs::path root, bool is_lasting);

    // The mapping as the recording should give it.
    perfdata::CodeMapping as_recorded(perfdata::CodeMapping mapping);
    // Returns whether the file is new to the recording.
    bool save(const perfdata::CodeMapping& mapping);
    // Files a part of the recording under a build id as well.
    void adopt(const std::string& build_id, const fs::path& file);
    // Waits for all copies, and returns how many failed since the last call.
    u64 wait();
    // The recording has moved to `old_root`, and an empty one has taken its place.
    void start_over(const fs::path& old_root);

private:
    struct Job {
        Fd file;
        fs::path name;
        std::string build_id;
    };

    void link(const fs::path& original, const std::string& build_id, const fs::path& name);
    // Makes an image findable by its build id, as in perf's own cache.
    void index(const std::string& build_id, const fs::path& name);
    void copy(const Job& job);
    void work(const std::stop_token& stop);

    fs::path root_, old_root_;
    bool is_lasting_;
    CodeIdentifier identifier_;
    std::set<std::string> saved_;
    std::map<std::string, bool> reachable_;  // by build id and path

    std::mutex lock_;       // guards the next two
    std::deque<Job> jobs_;  // the first is being copied
    u64 failures_ = 0;
    std::condition_variable_any changed_;
    std::jthread worker_;
};

}  // namespace kvmpt
