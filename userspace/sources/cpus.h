// SPDX-License-Identifier: GPL-2.0
// What sysfs says about the host's CPUs. Nothing here interrupts one.
#pragma once

#include <set>
#include <string>

#include "base/files.h"

namespace kvmpt {

constexpr const char* cpus_in_sysfs = "/sys/devices/system/cpu";

std::set<u32> online_cpus();
// Like "Intel(R) Xeon(R) Gold 6338 CPU @ 2.00GHz".
std::string cpu_name();

std::set<u32> possible_cpus();
inline u32 possible_cpu_count() { return *possible_cpus().rbegin() + 1; }
// Those of isolcpus=, of nohz_full= and of isolated cpuset partitions.
std::set<u32> isolated_cpus(const fs::path& sysfs = "/sys");
// isa_vmx or isa_svm.
u8 kvm_isa();
// A number that is another one each time that the CPU has come online.
u64 online_stamp(u32 cpu);

}  // namespace kvmpt
