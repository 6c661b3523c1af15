// SPDX-License-Identifier: GPL-2.0
#include "recorder/archive/folders.h"

#include <sys/stat.h>

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "store/directory.h"

namespace kvmpt {
namespace {

constexpr u64 files_kept = 8;
// For its directories and small files.
constexpr u64 overhead_of_folder = 64 * kib;

// A lock on one byte of the parent needs no room on the disk, and outlasts each rotation.
// A directory takes only shared locks, so each recorder takes one and then looks for another.
bool is_locked_by_another(const Fd& parent, const std::string& name) {
    struct flock lock{.l_type = F_RDLCK,
                      .l_whence = SEEK_SET,
                      .l_start = off_t(std::hash<std::string>()(name) >> 2),
                      .l_len = 1};
    fcntl(parent.get(), F_OFD_SETLK, &lock);
    lock.l_type = F_WRLCK;
    return fcntl(parent.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

// Those without a catch go first. The latest goes last, since the next one links to its images.
std::vector<fs::path> in_order_of_removal(const fs::path& root) {
    std::vector<fs::path> old = directory::rotated(root);
    std::erase_if(old, std::not_fn(directory::is_recording));
    if (!old.empty())
        std::stable_partition(old.begin(), old.end() - 1, [](const fs::path& one) {
            return !fs::exists(one / directory::caught);
        });
    return old;
}

}  // namespace

Folders::Folders(fs::path root, u64 keep)
    : root_(std::move(root)), keep_(keep), parent_(try_open(root_.parent_path())), limit_(keep) {
    // A disk that has failed can be read-only for a while.
    const bool is_writable = access(root_.parent_path().c_str(), W_OK) == 0 || errno == EROFS;
    check(is_writable ? 0 : -1, "create {} (choose another place with -o)", root_.string());
    if (is_locked_by_another(parent_, root_.filename()))
        throw Error(
            "another kvmpt is recording into {}\nStop that one, or choose another name with -o.",
            root_.string());
    directory::require_recording(root_);
    if (!keep_ && fs::exists(root_)) directory::require_recording(root_.string() + ".old");
}

fs::path Folders::draft() const {
    return root_.parent_path() / ("." + root_.filename().string() + ".new");
}

u64 Folders::growth() const { return std::max(smallest_file, room_for_images() * 2 / files_kept); }

// The other half is for facts.
u64 Folders::room_for_images() const {
    return keep_ ? (limit_ - std::min<u64>(limit_, kernel_size_)) / 2 : forever / 2;
}

Fd Folders::make_draft() {
    drop_draft();
    claim(overhead_of_folder);
    check(mkdir(draft().c_str(), 0700), "create {} (choose another place with -o)", root_.string());
    fs::create_directory(draft() / directory::kernel);
    if (keep_) create_private(draft() / directory::rotating);
    return open_to_read(draft());
}

void Folders::drop_draft() const {
    std::error_code ignored;
    fs::remove_all(draft(), ignored);
}

void Folders::publish_draft() const {
    directory::require_recording(root_);
    if (fs::exists(root_) && keep_) {
        directory::rotate(root_);
    } else if (fs::exists(root_)) {
        const fs::path old = root_.string() + ".old";
        directory::require_recording(old);
        fs::remove_all(old);
        check(rename(root_.c_str(), old.c_str()), "move {} aside (choose another name with -o)",
              root_.string());
    }
    fs::rename(draft(), root_);
}

void Folders::claim(u64 bytes) {
    if (!keep_) return;
    const std::scoped_lock hold(lock_);
    if (bytes > room_) make_room(bytes);
    room_ -= bytes;
}

void Folders::make_room(u64 bytes) {
    const std::vector<fs::path> old = in_order_of_removal(root_);
    std::vector<fs::path> all = old;
    all.insert(all.end(), {root_, draft()});
    directory::Usage usage(all);
    most_used_ = std::max(most_used_, usage.total());
    limit_ = std::min(keep_, usage.total() + fs::space(root_.parent_path()).available);
    // Half of this is for the claims that follow, and half for what files take beyond their size.
    const u64 spare = growth() / 2;
    for (const fs::path& oldest : old) {
        const u64 needed = usage.total() + bytes + spare;
        if (needed <= limit_) break;
        usage.drop(oldest);
        // Another program that fills the disk would take all that is freed, and leave no history.
        if (needed <= keep_ && usage.total() < most_used_ / 3) break;
        fs::remove_all(oldest);
    }
    room_ = bytes + spare / 2;
}

}  // namespace kvmpt
