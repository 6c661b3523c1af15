// SPDX-License-Identifier: GPL-2.0
#include "store/directory.h"

#include <fmt/chrono.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include <algorithm>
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
    return signature == perfdata::magic || (size == 0 && fs::exists(path / kernel));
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

fs::path image_path(const std::string& build_id, const fs::path& original) {
    // Rooting it first removes any "..".
    const fs::path inside = ("/" / original).lexically_normal().relative_path();
    return fs::path(images) / (build_id.empty() ? "no-id" / inside : build_id / inside.filename());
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
            is_recording(other))
            found.push_back(other);
    std::ranges::sort(found);
    return found;
}

std::vector<fs::path> continued_by(const std::string& typed) {
    std::error_code unreadable;
    if (typed == "-" || !fs::exists(fs::path(typed) / rotating, unreadable)) return {};
    return rotated(normal(typed));
}

u64 disk_usage(const std::vector<fs::path>& directories) {
    std::set<ino_t> seen;
    u64 bytes = 0;
    struct stat status {};
    for (const fs::path& directory : directories)
        for (const fs::path& file : fs::recursive_directory_iterator(directory))
            if (lstat(file.c_str(), &status) == 0 && seen.insert(status.st_ino).second)
                bytes += status.st_blocks * 512;
    return bytes;
}

void trim(const fs::path& path, u64 size) {
    std::vector<fs::path> kept = rotated(path);
    std::ranges::stable_partition(kept,
                                  [](const fs::path& old) { return !fs::exists(old / caught); });
    kept.push_back(path);
    while (kept.size() > 1 && disk_usage(kept) > size) {
        fs::remove_all(kept.front());
        kept.erase(kept.begin());
    }
}

}  // namespace kvmpt::directory
