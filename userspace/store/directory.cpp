// SPDX-License-Identifier: GPL-2.0
// Creates, rotates and trims the directories of recordings.
#include "store/directory.h"

#include <fmt/chrono.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include <algorithm>
#include <functional>
#include <set>

#include "base/error.h"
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

namespace {

void require_recording(const fs::path& path) {
    if (fs::exists(path) && !is_recording(path))
        throw Error(
            "{} exists and is not a recording\nMove it away, or choose another name with -o.",
            path.string());
}

}  // namespace

fs::path normal(const fs::path& typed) {
    const fs::path path = fs::absolute(typed).lexically_normal();
    return path.has_filename() ? path : path.parent_path();
}

void create(const fs::path& path, bool keep_all) {
    require_recording(path);
    if (fs::exists(path) && keep_all) {
        rotate(path);
    } else if (fs::exists(path)) {
        const fs::path old = path.string() + ".old";
        require_recording(old);
        fs::remove_all(old);
        check(rename(path.c_str(), old.c_str()), "move {} aside (choose another name with -o)",
              path.string());
    }
    check(mkdir(path.c_str(), 0700), "create {} (choose another place with -o)", path.string());
    fs::create_directory(path / kernel);
}

fs::path rotate(const fs::path& path) {
    const auto now = std::chrono::system_clock::now();
    fs::path name = fmt::format("{}.{:%Y%m%dT%H%M%S}.{:06}Z", path.string(), fmt::gmtime(now),
                                now.time_since_epoch() / std::chrono::microseconds(1) % 1000000);
    fs::rename(path, name);
    return name;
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

u64 disk_usage(const std::vector<fs::path>& directories) {
    std::set<ino_t> seen;
    u64 bytes = 0;
    struct stat status{};
    for (const fs::path& directory : directories)
        for (const fs::path& file : fs::recursive_directory_iterator(directory))
            if (lstat(file.c_str(), &status) == 0 && seen.insert(status.st_ino).second)
                bytes += status.st_blocks * 512;
    return bytes;
}

void trim(const fs::path& path, u64 size) {
    std::vector<fs::path> kept = rotated(path);
    std::erase_if(kept, std::not_fn(is_recording));
    std::ranges::stable_partition(kept,
                                  [](const fs::path& old) { return !fs::exists(old / caught); });
    kept.push_back(path);
    while (kept.size() > 1 && disk_usage(kept) > size) {
        fs::remove_all(kept.front());
        kept.erase(kept.begin());
    }
}

}  // namespace kvmpt::directory
