// SPDX-License-Identifier: GPL-2.0
// Where a recording's directory keeps code.
#pragma once

#include "base/files.h"

namespace kvmpt::directory {

constexpr const char *kernel = "kcore_dir", *images = "images";
// The image that is being copied, or was when the recorder died.
constexpr const char* partial_image = "images/partial";

// Below a recording: where the image with this build id, or with none, is kept.
inline fs::path image_path(const std::string& build_id, const fs::path& original) {
    // Rooting it first removes any "..".
    const fs::path inside = ("/" / original).lexically_normal().relative_path();
    return fs::path(images) / (build_id.empty() ? "no-id" / inside : build_id / inside.filename());
}

}  // namespace kvmpt::directory
