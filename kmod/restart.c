// SPDX-License-Identifier: GPL-2.0
/*
 * Starts a stopped PT event, and keeps PMIs from the driver meanwhile. A driver without AUX pause
 * takes them before it has set the hardware's output pointer. A late one can then close the buffer
 * that start() goes on to dereference.
 */
#include <asm/nmi.h>

#include "restart.h"

/* Set by its own CPU with IRQs off, for the length of a start. Read by that CPU's NMIs. */
static DEFINE_PER_CPU(struct perf_event *, starting);
/* Set by such an NMI, and cleared by the start that it came in. */
static DEFINE_PER_CPU(bool, interrupted);

/* Runs before perf's handler. After a stop(), the driver ignores PMIs. */
static int shield_start(unsigned int type, struct pt_regs *regs)
{
	struct perf_event *event = this_cpu_read(starting);
	int state;

	if (!event)
		return NMI_DONE;

	/* In this state, stop() leaves the buffer open. */
	state = event->hw.state;
	event->hw.state = PERF_HES_STOPPED | PERF_HES_UPTODATE;
	event->pmu->stop(event, 0);
	event->hw.state = state;
	this_cpu_write(interrupted, true);
	return NMI_DONE;
}

static bool start_undisturbed(struct perf_event *event)
{
	this_cpu_write(interrupted, false);
	this_cpu_write(starting, event);
	event->pmu->start(event, 0);
	this_cpu_write(starting, NULL);
	return !this_cpu_read(interrupted);
}

void kvmpt_restart(struct perf_event *event)
{
	/* This stop does the work of the PMI that was ignored. */
	while (unlikely(!start_undisturbed(event)))
		event->pmu->stop(event, PERF_EF_UPDATE);
}

int kvmpt_restart_init(void)
{
	return register_nmi_handler(NMI_LOCAL, shield_start, NMI_FLAG_FIRST, KBUILD_MODNAME);
}

void kvmpt_restart_exit(void)
{
	unregister_nmi_handler(NMI_LOCAL, KBUILD_MODNAME);
}
