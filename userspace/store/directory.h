// SPDX-License-Identifier: GPL-2.0
// A recording on disk: a directory in perf's --kcore layout, and those rotated away beside it.
#pragma once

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
// Makes an empty private directory. An earlier recording moves to PATH.old, or is rotated.
void create(const fs::path& path, bool keep_all);
// Returns the new name, which ends in the time.
fs::path rotate(const fs::path& path);
// The oldest first, be they whole or not.
std::vector<fs::path> rotated(const fs::path& path);
// The same, if `typed` names a recording that continues them.
std::vector<fs::path> continued_by(const std::string& typed);
// Counts a file with several links once.
u64 disk_usage(const std::vector<fs::path>& directories);
// Removes rotated recordings, those without a catch first, until all of them and PATH fit.
void trim(const fs::path& path, u64 size);

}  // namespace kvmpt::directory
