// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <cstdio>
#include <set>

#include "report/finding.h"

namespace kvmpt {

// Writes the Chrome trace format, with a process for each VM and a thread for each vCPU.
class ChromeTrace {
public:
    explicit ChromeTrace(FILE* out);
    // The exit, and the guest's run before it.
    void add(const Facts& facts, const Exit& exit);
    // The calls within an exit that has been added.
    void add(const Finding& finding);
    void finish();

private:
    struct Track {
        u32 process, thread;
    };
    Track track_of(const Facts& facts, const Exit& exit);
    void add_slice(Track track, const char* category, std::string_view name, u64 begin, u64 end,
                   std::string_view arguments = "");

    FILE* out_;
    const char* separator_ = "\n";
    std::map<std::pair<u64, u32>, u32> processes_;  // by run and serial
    std::map<std::pair<u32, u16>, u32> threads_;
};

}  // namespace kvmpt
