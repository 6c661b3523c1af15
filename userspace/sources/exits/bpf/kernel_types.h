// SPDX-License-Identifier: GPL-2.0
// The few fields of the kernel and of KVM that the programs read. libbpf finds their offsets at
// load.
#pragma once

#include "base/bpf/files.h"
#include "base/bpf/interrupts.h"

enum { EINTR = 4 };
enum { KVM_RUN = 0xae80, KVM_EXIT_INTR = 10, KVM_TRACE_MMIO_WRITE = 2, SVM_EXIT_NPF = 0x400 };
enum { KVM_MP_STATE_RUNNABLE = 0, KVM_MP_STATE_HALTED = 3 };
enum { OUTSIDE_GUEST_MODE = 0 };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct kref {};

struct kvm {
    struct dentry* debugfs_dentry;
};

struct kvm_vcpu {
    struct kvm* kvm;
    struct preempt_notifier {
        struct preempt_ops* ops;
    } preempt_notifier;
    int vcpu_id, mode;
    struct pid* pid;
    struct kvm_run {
        __u32 exit_reason;
    }* run;
    struct {
        __u32 queued;
        struct list_head done;
    } async_pf;
    struct kvm_vcpu_arch {
        int mp_state;
        __u64 last_host_tsc;
        struct kvm_lapic* apic;
        struct {
            bool halted;
        } apf;
    } arch;
    struct kvm_vcpu_stat {
        struct kvm_vcpu_stat_generic {
            __u64 blocking;
        } generic;
        __u64 guest_mode;
    } stat;
};

struct vmcb {
    struct vmcb_control_area {
        __u32 exit_code;
    } control;
};

// Each of these begins with its kvm_vcpu.
struct vcpu_svm {
    struct vmcb* vmcb;
};

union vmx_exit_reason {
    __u32 full;
};

struct vcpu_vmx {
    union vmx_exit_reason exit_reason;
};

struct vcpu_vmx___with_tdx {
    struct vcpu_vt {
        union vmx_exit_reason exit_reason;
    } vt;
};

struct trace_event_raw_kvm_exit {
    unsigned int exit_reason;
    unsigned long guest_rip;
    __u32 isa;
    __u64 info1, info2;
};

#pragma clang attribute pop

extern void* bpf_rdonly_cast(const void* object, __u32 type) __ksym __weak;
extern void bpf_preempt_disable(void) __ksym __weak;
extern void bpf_preempt_enable(void) __ksym __weak;
