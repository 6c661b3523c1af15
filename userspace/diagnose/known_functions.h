// SPDX-License-Identifier: GPL-2.0
// What kvmpt knows about particular functions of the kernel and of VMMs.
#pragma once

#include "model/call.h"

namespace kvmpt {

enum class Trait : u8 {
    runs_vcpu,  // all below it is KVM's work
    resolves_guest_fault,
    emulates,  // below a guest fault, this makes it an access to a device
    sleeps_on_lock,
    only_passes_time,  // its caller is the better name for a cause
};

bool has_trait(const Call& call, Trait trait);

}  // namespace kvmpt
