// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "diagnose/causes.h"

namespace kvmpt {

struct CauseWords {
    Cause::Kind kind;
    const char* key;   // in JSON and the metrics; empty where the vCPU's own time gives it
    const char* text;  // to follow a share; story.cpp fills in the names
    const char* advice;
};

const CauseWords& words_for(Cause::Kind kind);

}  // namespace kvmpt
