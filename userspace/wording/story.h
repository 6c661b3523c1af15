// SPDX-License-Identifier: GPL-2.0
// A finding's root cause and chain, in words.
#pragma once

#include "report/finding.h"

namespace kvmpt {

struct Story {
    struct Line {
        const Hop* hop = nullptr;
        size_t depth = 0;
        std::string text;  // like "hog (tid 12) ran"
        std::string function;
        SourceLines source;  // in that function
    };

    const char* key = "";  // the root cause's kind, for JSON
    std::string text;      // to follow a share
    double share = 0;
    std::string function;
    std::string advice;
    std::vector<Line> chain;
    std::vector<Line> threads;  // where each stands, if the stall has not ended
};

// One without a root cause has only its cause's text and share.
Story story_of(const Finding& finding);

}  // namespace kvmpt
