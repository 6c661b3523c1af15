// SPDX-License-Identifier: GPL-2.0
#include "store/location.h"

#include "base/terminal.h"
#include "store/directory.h"

namespace kvmpt {

using perfdata::Reader;

Location::Location(const std::string& typed, bool needs_seeking)
    : name_(typed == "-" ? "standard input" : typed), file_(typed == "-" ? "" : typed) {
    if (typed == "-" && isatty(STDIN_FILENO))
        throw Error("standard input is a terminal\nPipe a recording in, or name one with -i.");
    if (typed != "-" && access(file_.c_str(), R_OK) < 0)
        throw Error("cannot read {}: {}\n{}", typed, strerror(errno),
                    errno == EACCES ? "Recordings are private to their owner; use sudo."
                                    : "Make a recording with kvmpt record, or name one with -i.");
    if (fs::is_directory(file_)) file_ /= directory::data;
    if (file_.filename() == directory::data) directory_ = directory::normal(file_).parent_path();
    if (!needs_seeking || !directory_.empty()) return;
    scratch_ = std::make_shared<TemporaryDirectory>();
    directory_ = scratch_->path();
    if (fs::is_regular_file(file_)) return;
    copy_rest(open().get(), create_private(directory_ / directory::data).get());
    file_ = directory_ / directory::data;
}

Fd Location::open() const { return file_.empty() ? Fd(dup(STDIN_FILENO)) : open_to_read(file_); }

void Location::read(const std::function<void(Reader&)>& read) const {
    if (!file_.empty() && !fs::exists(file_))
        throw Corruption("cannot read {}: it has no data file", name_);
    Fd file = open();
    try {
        Reader reader(std::move(file));
        read(reader);
    } catch (const Corruption& corruption) {
        throw Corruption("cannot read {}: {}", name_, corruption.what());
    } catch (const Error& error) {
        throw Error("cannot read {}: {}", name_, error.what());
    }
    clear_status();
}

}  // namespace kvmpt
