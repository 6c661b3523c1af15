// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <string>
#include <vector>

#include "model/phase.h"
#include "model/wait.h"

namespace kvmpt {

// Where most of a stall's time went.
struct Cause {
    enum class Kind : u8 {
        // The split of time picks one of these.
        kvm,
        vmm,
        waiting,
        blocked,
        page_fault,  // on guest memory; calls can show it too
        // Calls refine those into these.
        interrupt,
        vmm_exception,
        lock,
        spread,  // no one place has a third of the phase's time
    };
    // Whose code `function` is.
    enum class Place : u8 { unknown, kvm, kernel, vmm };
    struct Share {
        Party party;
        u64 time = 0;
    };

    Kind kind{};
    Phase phase{};  // the same with calls and without
    u64 time = 0;
    std::vector<Share> others;  // of a wait; the longest first
    std::string function;       // may be empty
    Place place = Place::unknown;
    std::string gap;  // the name of the gap in the trace that hides the calls, if one does
};

}  // namespace kvmpt
