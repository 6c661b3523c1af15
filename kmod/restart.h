/* SPDX-License-Identifier: GPL-2.0 */
#ifndef KVMPT_RESTART_H
#define KVMPT_RESTART_H

#include <linux/perf_event.h>

int kvmpt_restart_init(void);
void kvmpt_restart_exit(void);

/* Starts a stopped PT event that is active on this CPU. Call it with IRQs off. */
void kvmpt_restart(struct perf_event *event);

#endif
