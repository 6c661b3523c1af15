// SPDX-License-Identifier: GPL-2.0
// What vcpus.bpf.c writes for each vCPU.
#pragma once

#include <linux/types.h>

struct found_vcpu {
    __u64 left_kvm;  // the host's TSC, when its thread last left KVM_RUN, or its CPU within that
    __u32 pid, tid, cpu, vcpu;
    __u32 reason_for_vmm;  // the last KVM_EXIT_*
    __u16 is_in_guest, is_in_kvm, is_blocking, awaits_page, is_on_cpu, is_asleep;
};
