// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <string>
#include <vector>

#include "model/call.h"
#include "model/exit.h"

namespace kvmpt {

// Where most of the vCPU thread's own time went: the first hop of the way to a root cause.
struct OwnTime {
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
        spread,  // no one function has a third of the phase's time
    };
    // Whose code `function` is.
    enum class Owner : u8 { unknown, kvm, kernel, vmm };

    Kind kind{};
    Phase phase{};  // the same with calls and without
    u64 time = 0;
    std::vector<Share> others;  // of a wait; the longest first
    std::string function;       // may be empty
    Owner owner = Owner::unknown;
    std::string gap;  // the name of the gap in the trace that hides the calls, if one does

    [[nodiscard]] bool is_on_cpu() const { return phase == Phase::kvm || phase == Phase::vmm; }
};

// The split of time picks the part. `calls`, if there are any, only say more about that part.
OwnTime own_time_of(const HostTime& stall, const Call* calls = nullptr);
// Says what the calls show about the time in its phase. All other time is left out.
OwnTime refine(OwnTime own, const Call& calls);

}  // namespace kvmpt
