// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "diagnose/diagnose.h"

namespace kvmpt {

// Those that had the CPU, added up by whatever most of them share.
struct Neighbours {
    std::string text;     // like "4 tasks called encoder"
    std::string subject;  // the same for each VM that they hit
    std::string advice;
};

Neighbours neighbours_of(const Diagnosis& diagnosis);

}  // namespace kvmpt
