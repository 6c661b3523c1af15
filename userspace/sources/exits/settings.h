// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <kvmpt_area.h>

#include "perfdata/format.h"

namespace kvmpt {

// Which exits the kernel only counts.
struct Counting {
    u64 threshold = 0;      // slower ones are sent to us, and longer runs may be storms
    u64 glimpse_after = 0;  // one that has not ended shows once it is this old
    bool finds_storms = false;
};

// `options` are KVMPT_WANT_*, and `clock` is that of the records. `cpus` counts the online ones.
kvmpt_settings settings_for(u32 options, const std::optional<Counting>& counting,
                            const perfdata::Clock& clock, u64 cpus);

}  // namespace kvmpt
