// SPDX-License-Identifier: GPL-2.0
// A recording on disk: a directory in perf's --kcore layout, and those rotated away beside it.
#pragma once

#include <map>
#include <vector>

#include "symbols/code_paths.h"

namespace kvmpt::directory {

constexpr const char* of_service = "/var/lib/kvmpt/perf.data";

constexpr const char* data = "data";
// An empty file that marks a flight recording in which an exit was caught.
constexpr const char* caught = "caught";
// See catch_index.h.
constexpr const char* catches = "catches";
// An empty file that marks a recording made with --keep.
constexpr const char* rotating = "rotating";

// Only these are ever moved or removed.
bool is_recording(const fs::path& path);
// Absolute, and without a trailing slash.
fs::path normal(const fs::path& typed);
// Throws unless it is one, or is not there.
void require_recording(const fs::path& path);
// The new name ends in the time, or just after the last one's if the clock has gone back.
void rotate(const fs::path& path);
// The oldest first, be they whole or not.
std::vector<fs::path> rotated(const fs::path& path);
// The same, if `typed` names a recording that continues them.
std::vector<fs::path> continued_by(const std::string& typed);

// The disk space of some directories, in which a file with several links counts once.
class Usage {
public:
    explicit Usage(const std::vector<fs::path>& directories);

    [[nodiscard]] u64 total() const { return total_; }
    // Leaves one of them out from now on.
    void drop(const fs::path& directory);

private:
    struct File {
        u64 bytes = 0, links = 0;
    };

    std::map<fs::path, std::vector<ino_t>> directories_;
    std::map<ino_t, File> files_;
    u64 total_ = 0;
};

}  // namespace kvmpt::directory
