/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Finds this CPU's PT events. The driver does not export them, so perf's event lists are walked.
 * This is the cache in front of the walks. Call with IRQs off; an event is valid until they are on.
 *
 * Disabled IRQs hold off RCU, which frees events and contexts, and also the IPI by which other
 * CPUs stop or remove an event that is active here.
 */
#ifndef KVMPT_PT_LOOKUP_H
#define KVMPT_PT_LOOKUP_H

#include <linux/perf_event.h>

/*
 * What a walk of one context found. perf raises a context's generation whenever it adds or removes
 * an event, and frees a removed event only after an RCU grace period, so @last_pt is alive while
 * the generation stands.
 */
struct finding {
	struct perf_event_context *ctx;
	u64 generation;
	unsigned int pt_events;
	struct perf_event *last_pt;
};

/*
 * The CPU's contexts, then the running task's. Used by its own CPU with IRQs off. A CPU's @ctx is
 * set at load, and is NULL if the kernel has no such PMU. A task's context is freed, and its
 * address reused, only after the task exits or execs; both void its findings.
 */
struct lookup_cache {
	struct finding findings[2 * KVMPT_NR_CONTEXTS];
	u64 exec_id;
};

DECLARE_PER_CPU(struct lookup_cache, kvmpt_cache);

int kvmpt_pt_lookup_init(void);
/* Process context only. False if there is no PT driver. */
bool kvmpt_driver_has_aux_pause(void);
struct perf_event *kvmpt_search_pt(void);
struct perf_event *kvmpt_pt_by_id(u64 id);

/* Some kernels have perf's half of AUX pause, and not the driver's. */
static __always_inline bool kvmpt_has_aux_pause(const struct pmu *pmu)
{
	return pmu->capabilities & PERF_PMU_CAP_AUX_PAUSE;
}

static __always_inline struct perf_event_context *context(struct lookup_cache *known, int index)
{
	if (index >= KVMPT_NR_CONTEXTS)
		return kvmpt_task_context(index - KVMPT_NR_CONTEXTS);
	return known->findings[index].ctx;
}

static __always_inline bool is_stale(struct lookup_cache *known, int index,
				     struct perf_event_context *ctx)
{
	if (index >= KVMPT_NR_CONTEXTS &&
	    (known->findings[index].ctx != ctx || known->exec_id != current->self_exec_id))
		return true;
	return known->findings[index].generation != READ_ONCE(ctx->generation);
}

static __always_inline bool is_active(struct perf_event *event)
{
	return READ_ONCE(event->oncpu) == smp_processor_id() &&
	       event->state == PERF_EVENT_STATE_ACTIVE;
}

/*
 * The running event, or else one that is scheduled in but stopped. What the findings cannot answer
 * is left to the search.
 */
static __always_inline struct perf_event *kvmpt_active_pt(void)
{
	struct lookup_cache *known = this_cpu_ptr(&kvmpt_cache);
	struct perf_event *event, *stopped = NULL;
	struct perf_event_context *ctx;
	int i;

	lockdep_assert_irqs_disabled();
#pragma GCC unroll 4
	for (i = 0; i < 2 * KVMPT_NR_CONTEXTS; i++) {
		ctx = context(known, i);
		if (!ctx)
			continue;
		if (unlikely(is_stale(known, i, ctx)))
			return kvmpt_search_pt();
		event = known->findings[i].last_pt;
		if (!event)
			continue;
		if (unlikely(!is_active(event)))
			return kvmpt_search_pt();
		if (!(event->hw.state & PERF_HES_STOPPED))
			return event;
		if (unlikely(known->findings[i].pt_events > 1))
			return kvmpt_search_pt();
		stopped = event;
	}
	return stopped;
}

static inline void kvmpt_forget_task(void)
{
	int i;

	for (i = KVMPT_NR_CONTEXTS; i < 2 * KVMPT_NR_CONTEXTS; i++)
		__this_cpu_write(kvmpt_cache.findings[i].ctx, NULL);
}

#endif
