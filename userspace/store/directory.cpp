// SPDX-License-Identifier: GPL-2.0
// Finds, rotates and measures the directories of recordings.
#include "store/directory.h"

#include <fmt/chrono.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/error.h"
#include "base/units.h"
#include "perfdata/format.h"

namespace kvmpt::directory {
bool is_recording(const fs::path& path) {
    const bool is_directory = fs::is_directory(path);
    if (fs::is_empty(path)) return true;
    const Fd file = try_open(is_directory ? path / data : path);
    u64 signature = 0;
    const ssize_t size = read(file.get(), &signature, sizeof(signature));
    // After a crash, the data can be missing, cut short or all zeros.
    const bool is_blank = size < ssize_t(sizeof(signature)) || !signature;
    std::error_code unreadable;
    return signature == perfdata::magic || (is_blank && fs::exists(path / kernel, unreadable));
}

void require_recording(const fs::path& path) {
    if (fs::exists(path) && !is_recording(path))
        throw Error(
            "{} exists and is not a recording\nMove it away, or choose another name with -o.",
            path.string());
}

fs::path normal(const fs::path& typed) {
    const fs::path path = fs::absolute(typed).lexically_normal();
    return path.has_filename() ? path : path.parent_path();
}

// The names' order is that of age, and says which file goes first.
void rotate(const fs::path& path) {
    u64 time = wall_clock_now() / microsecond;
    if (const std::vector<fs::path> earlier = rotated(path); !earlier.empty()) {
        tm fields{};
        const char* rest =
            strptime(&earlier.back().native()[path.native().size()], ".%Y%m%dT%H%M%S.", &fields);
        if (rest)
            time =
                std::max<u64>(time, timegm(&fields) * 1'000'000 + strtoul(rest, nullptr, 10) + 1);
    }
    fs::rename(path, fmt::format("{}.{:%Y%m%dT%H%M%S}.{:06}Z", path.string(),
                                 fmt::gmtime(time_t(time / 1'000'000)), time % 1'000'000));
}

std::vector<fs::path> rotated(const fs::path& path) {
    std::vector<fs::path> found;
    std::error_code unreadable;
    for (const fs::path& other : fs::directory_iterator(path.parent_path(), unreadable))
        if (other.native().starts_with(path.native()) &&
            fnmatch(".[0-9]???????T??????.??????Z", other.c_str() + path.native().size(), 0) == 0 &&
            fs::is_directory(other, unreadable))
            found.push_back(other);
    std::ranges::sort(found);
    return found;
}

std::vector<fs::path> continued_by(const std::string& typed) {
    if (typed == "-") return {};
    const fs::path path = normal(typed);
    std::error_code unreadable;
    // A crash in the middle of a rotation leaves no new recording, or one without its marks.
    const bool is_unborn = fs::file_size(path / data, unreadable) == 0 ||
                           (unreadable == std::errc::no_such_file_or_directory);
    if (!is_unborn && !fs::exists(path / rotating, unreadable)) return {};
    return rotated(path);
}

Usage::Usage(const std::vector<fs::path>& directories) {
    for (const fs::path& directory : directories) {
        const auto add = [&](const fs::path& path) {
            struct stat status{};
            if (lstat(path.c_str(), &status) < 0) return;
            directories_[directory].push_back(status.st_ino);
            File& file = files_[status.st_ino];
            if (!file.links++) total_ += file.bytes = status.st_blocks * 512;
        };
        add(directory);
        std::error_code gone;
        for (fs::recursive_directory_iterator next(directory, gone), end; next != end;
             next.increment(gone))
            add(*next);
    }
}

void Usage::drop(const fs::path& directory) {
    for (const ino_t inode : std::exchange(directories_[directory], {}))
        if (File& file = files_[inode]; !--file.links) total_ -= file.bytes;
}

}  // namespace kvmpt::directory
