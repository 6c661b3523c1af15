// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "base/files.h"

namespace kvmpt {

// A private directory that is removed with its contents, also when a signal ends the program.
class TemporaryDirectory {
public:
    TemporaryDirectory();
    TemporaryDirectory(const TemporaryDirectory&) = delete;
    TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
    ~TemporaryDirectory();

    [[nodiscard]] const fs::path& path() const { return path_; }

private:
    fs::path path_;
};

}  // namespace kvmpt
