// SPDX-License-Identifier: GPL-2.0
// A diagnosis's root cause and chain, in words.
#pragma once

#include "diagnose/diagnose.h"
#include "model/catch.h"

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

Story story_of(const Diagnosis& diagnosis);
// In brief, for the index, the metrics and incidents.
Catch catch_of(const Diagnosis& diagnosis);
// For the journal.
std::string announcement_of(const Catch& one);

}  // namespace kvmpt
