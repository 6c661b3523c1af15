/* SPDX-License-Identifier: GPL-2.0 */
/* These act on the calling CPU. */
#ifndef KVMPT_PAUSE_H
#define KVMPT_PAUSE_H

#include <linux/percpu.h>

/*
 * The event to resume, or 0. Not a pointer: perf may free it before the resume comes. Used by its
 * own CPU, and written with IRQs off, never from NMI.
 */
DECLARE_PER_CPU(u64, kvmpt_paused_id);

/* Call these two with IRQs off. */
void kvmpt_pause(void);
void kvmpt_flush(void *owner);

void kvmpt_resume_paused(void);
u64 kvmpt_unpaused_entries(void);

static __always_inline bool kvmpt_is_paused(void)
{
	return this_cpu_read(kvmpt_paused_id);
}

/* Safe under the runqueue lock, and with no pause before it. */
static __always_inline void kvmpt_resume(void)
{
	if (kvmpt_is_paused())
		kvmpt_resume_paused();
}

#endif
