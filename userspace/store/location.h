// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <functional>

#include "base/temporary_directory.h"
#include "perfdata/reader.h"

namespace kvmpt {

// A perf.data to read, as named on the command line.
class Location {
public:
    // "-" is standard input. With `needs_seeking`, a pipe is copied to a temporary file.
    explicit Location(const std::string& typed, bool needs_seeking = false);

    [[nodiscard]] const std::string& name() const { return name_; }
    [[nodiscard]] Fd open() const;
    // Where its kernel text and images are: around the file, or where a stream's get unpacked.
    // Empty if there is no such place.
    [[nodiscard]] const fs::path& directory() const { return directory_; }
    [[nodiscard]] bool unpacks() const { return scratch_ != nullptr; }

    // Runs `read` on a Reader, with the file's name put before any error.
    void read(const std::function<void(perfdata::Reader&)>& read) const;

private:
    std::string name_;
    fs::path file_, directory_;
    std::shared_ptr<TemporaryDirectory> scratch_;
};

}  // namespace kvmpt
