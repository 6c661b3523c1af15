/* SPDX-License-Identifier: GPL-2.0 */
/*
 * All that differs between kernels. Distributions backport, so a feature is tested for wherever
 * it has a macro.
 */
#ifndef KVMPT_COMPAT_H
#define KVMPT_COMPAT_H

#include <linux/version.h>

#if !defined(CONFIG_X86_64) || !IS_ENABLED(CONFIG_KVM) || !defined(CONFIG_PERF_EVENTS) || \
	!defined(CONFIG_TRACEPOINTS)
#error "kvmpt needs an x86-64 kernel with CONFIG_KVM, CONFIG_PERF_EVENTS and CONFIG_TRACEPOINTS"
#endif

#include <linux/perf_event.h>

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 2, 0)
/* Software and hardware events have separate contexts, and a group can put PT in either. */
#define KVMPT_NR_CONTEXTS		2
#define kvmpt_task_context(index)	READ_ONCE(current->perf_event_ctxp[index])
#else
#define KVMPT_NR_CONTEXTS		1
#define kvmpt_task_context(index)	READ_ONCE((&current->perf_event_ctxp)[index])
#endif

#ifdef PERF_EF_PAUSE
#define KVMPT_HAVE_AUX_PAUSE		1
#define kvmpt_aux_paused(event)		READ_ONCE((event)->hw.aux_paused)
#define kvmpt_set_aux_paused(event, on)	WRITE_ONCE((event)->hw.aux_paused, on)
#define kvmpt_steers_aux(event)		((event)->attr.aux_pause || (event)->attr.aux_resume)
#else
#define KVMPT_HAVE_AUX_PAUSE		0
#define PERF_EF_PAUSE			0
#define PERF_EF_RESUME			0
#define PERF_PMU_CAP_AUX_PAUSE		0
static inline bool kvmpt_aux_paused(struct perf_event *event) { return false; }
static inline void kvmpt_set_aux_paused(struct perf_event *event, bool on) { }
static inline bool kvmpt_steers_aux(struct perf_event *event) { return false; }
#endif

#endif
