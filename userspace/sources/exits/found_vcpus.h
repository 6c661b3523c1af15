// SPDX-License-Identifier: GPL-2.0
// The vCPUs that are stalled already when a recorder starts. No probe tells of them till they run.
#pragma once

#include <functional>
#include <vector>

#include "model/event.h"
#include "sources/exits/bpf/vcpus.h"

namespace kvmpt {

// Calls `mark` with each vCPU's thread, and then gives the state of each as it is after that.
// Throws if the kernel refuses the BPF program.
std::vector<found_vcpu> find_vcpus(const std::function<void(u32 tid)>& mark);

// Those whose guest wants to run and does not. A thread has one at most.
std::vector<found_vcpu> kept_waiting(const std::vector<found_vcpu>& vcpus);

// Whether `left_kvm` is no earlier than the beginning of its wait.
bool has_known_age(const found_vcpu& vcpu);

// The events that would have brought its thread to where it is. `first` has the time, the VM and
// the flags.
std::vector<Event> events_of(const found_vcpu& vcpu, Event first);

}  // namespace kvmpt
