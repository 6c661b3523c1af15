// SPDX-License-Identifier: GPL-2.0
// A stream has no directory, so it ends with the files of one, in parts.
#pragma once

#include "base/files.h"

namespace kvmpt {

struct Attachment {
    fs::path name;  // within the recording
    u64 offset = 0;
    Bytes bytes;

    // Throws if it is corrupt.
    static Attachment parse(Bytes body);
    void unpack_into(const fs::path& directory) const;
};

}  // namespace kvmpt
