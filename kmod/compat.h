/* SPDX-License-Identifier: GPL-2.0 */
/*
 * All that differs between kernels' headers. Distributions backport, so each difference is tested
 * for by itself; Kbuild defines the KVMPT_HAVE_* macros. What the PT driver can do shows in no
 * header, so pause.c asks the driver.
 */
#ifndef KVMPT_COMPAT_H
#define KVMPT_COMPAT_H

#include <linux/version.h>

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 1, 0)
#error "kvmpt needs Linux 6.1 or later"
#endif

#if !defined(CONFIG_X86_64) || !IS_ENABLED(CONFIG_KVM) || !defined(CONFIG_PERF_EVENTS) || \
	!defined(CONFIG_TRACEPOINTS)
#error "kvmpt needs an x86-64 kernel with CONFIG_KVM, CONFIG_PERF_EVENTS and CONFIG_TRACEPOINTS"
#endif

/* One probe serves both forms of kvm_entry, and for one of them kCFI would panic. */
#if defined(CONFIG_CFI) || defined(CONFIG_CFI_CLANG)
#error "kvmpt does not support kernels with CONFIG_CFI"
#endif

#include <linux/perf_event.h>

/* Before 6.2, software and hardware events have a context each, and a group can put PT in either. */
#define KVMPT_NR_CONTEXTS		((int)(sizeof(current->perf_event_ctxp) / sizeof(long)))
#define kvmpt_task_context(index) \
	READ_ONCE(((struct perf_event_context **)&current->perf_event_ctxp)[index])

#ifdef PERF_EF_PAUSE
#define kvmpt_aux_paused(event)		READ_ONCE((event)->hw.aux_paused)
#define kvmpt_set_aux_paused(event, on)	WRITE_ONCE((event)->hw.aux_paused, on)
#define kvmpt_steers_aux(event)		((event)->attr.aux_pause || (event)->attr.aux_resume)
#else
#define PERF_EF_PAUSE			0
#define PERF_EF_RESUME			0
#define PERF_PMU_CAP_AUX_PAUSE		0
static inline bool kvmpt_aux_paused(struct perf_event *event) { return false; }
static inline void kvmpt_set_aux_paused(struct perf_event *event, bool on) { }
static inline bool kvmpt_steers_aux(struct perf_event *event) { return false; }
#endif

#ifdef KVMPT_HAVE_VCPU_EXREG_CR3
#define VCPU_REG_CR3			VCPU_EXREG_CR3
#endif

#ifndef KVMPT_HAVE_rdmsrq_safe
#define rdmsrq_safe			rdmsrl_safe
#endif

#include <asm/kvm.h>
#include <asm/svm.h>

#ifndef SVM_MISC_ENABLE_NP
#define SVM_MISC_ENABLE_NP		SVM_NESTED_CTL_NP_ENABLE
#define kvmpt_misc_ctl(vmcb)		((vmcb)->control.nested_ctl)
#else
#define kvmpt_misc_ctl(vmcb)		((vmcb)->control.misc_ctl)
#endif

#ifdef KVM_X86_TDX_VM
#define kvmpt_is_tdx(vcpu)		((vcpu)->kvm->arch.vm_type == KVM_X86_TDX_VM)
#else
#define kvmpt_is_tdx(vcpu)		((void)(vcpu), false)
#endif

#endif
