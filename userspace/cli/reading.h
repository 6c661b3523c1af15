// SPDX-License-Identifier: GPL-2.0
#pragma once
// What report, explain and export share.

#include "report/finding.h"
#include "cli/commands.h"

namespace kvmpt {

std::deque<Recording> open_input(const ReadArguments& arguments, bool for_decoding);
// Sends standard output to the file of -o, which only its owner can read.
void redirect_output(const ReadArguments& arguments);

// Picks the exits that --exit names, or else the slowest.
class Choice {
public:
    Choice(const ReadArguments& arguments, u32 default_count);
    [[nodiscard]] bool wants(const Exit& exit);
    void offer(Recording& recording, const Exit& exit) {
        if (wants(exit)) slowest_.add(recording, exit);
    }
    // Throws if an id was not found.
    [[nodiscard]] std::vector<Finding> findings() const;

private:
    struct Wanted {
        std::string typed;
        u64 tid = 0, time = 0;
        bool was_found = false;
    };

    std::vector<Wanted> wanted_;
    Slowest slowest_;
};

}  // namespace kvmpt
