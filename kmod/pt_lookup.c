// SPDX-License-Identifier: GPL-2.0
/*
 * Finds this CPU's PT events. The driver does not export them, so perf's event lists are walked.
 *
 * Disabled IRQs hold off RCU, which frees events and contexts, and also the IPI by which other
 * CPUs stop or remove an event that is active here.
 */
#include <linux/perf_event.h>

#include "internal.h"

/* Written before any probe is registered. An entry is NULL if the kernel has no such PMU. */
static struct perf_event_context __percpu *cpu_contexts[KVMPT_NR_CONTEXTS] __read_mostly;

/*
 * What a walk of one context found. perf raises a context's generation whenever it adds or removes
 * an event, and frees a removed event only after an RCU grace period, so @only_pt is alive while
 * the generation stands.
 */
struct finding {
	struct perf_event_context *ctx;
	u64 generation;
	unsigned int pt_events;
	struct perf_event *only_pt;
};

/*
 * The CPU's contexts, then the running task's. Used by its own CPU with IRQs off. A task's context
 * is freed, and its address reused, only after the task exits or execs; both void its findings.
 */
struct lookup_cache {
	struct finding findings[2 * KVMPT_NR_CONTEXTS];
	u64 exec_id;
};

static DEFINE_PER_CPU(struct lookup_cache, cache);

static __always_inline struct perf_event_context *context(int index)
{
	if (index >= KVMPT_NR_CONTEXTS)
		return kvmpt_task_context(index - KVMPT_NR_CONTEXTS);
	return cpu_contexts[index] ? this_cpu_ptr(cpu_contexts[index]) : NULL;
}

#define for_each_event(event, ctx) \
	list_for_each_entry_rcu(event, &(ctx)->event_list, event_entry, irqs_disabled())

static bool is_pt(struct perf_event *event)
{
	return (event->pmu->capabilities & PERF_PMU_CAP_ITRACE) &&
	       !strcmp(event->pmu->name, "intel_pt");
}

static bool is_active(struct perf_event *event)
{
	return READ_ONCE(event->oncpu) == smp_processor_id() &&
	       event->state == PERF_EVENT_STATE_ACTIVE;
}

/* A per-task recorder opens an event for each CPU; the other CPUs' ones are of no interest. */
static bool can_run_here(struct perf_event *event)
{
	return event->cpu < 0 || event->cpu == smp_processor_id();
}

static noinline void walk(struct perf_event_context *ctx, struct finding *finding)
{
	struct perf_event *event;

	*finding = (struct finding) { .ctx = ctx, .generation = READ_ONCE(ctx->generation) };
	/* An event that is added during the walk must leave the finding stale. */
	smp_rmb();
	for_each_event(event, ctx) {
		if (can_run_here(event) && is_pt(event)) {
			finding->pt_events++;
			finding->only_pt = event;
		}
	}
}

/* Several PT events in one context are rare, and at most one of them is active. */
static noinline struct perf_event *find_active(struct perf_event_context *ctx)
{
	struct perf_event *event;

	for_each_event(event, ctx) {
		if (is_active(event) && is_pt(event))
			return event;
	}
	return NULL;
}

static __always_inline struct perf_event *active_in(struct lookup_cache *known, int index)
{
	struct finding *finding = &known->findings[index];
	struct perf_event_context *ctx = context(index);

	if (!ctx)
		return NULL;
	if (index >= KVMPT_NR_CONTEXTS && unlikely(known->exec_id != current->self_exec_id)) {
		kvmpt_forget_task();
		known->exec_id = current->self_exec_id;
	}
	if (unlikely(finding->ctx != ctx || finding->generation != READ_ONCE(ctx->generation)))
		walk(ctx, finding);
	if (!finding->pt_events)
		return NULL;
	if (unlikely(finding->pt_events > 1))
		return find_active(ctx);
	return is_active(finding->only_pt) ? finding->only_pt : NULL;
}

struct perf_event *kvmpt_active_pt(void)
{
	struct lookup_cache *known = this_cpu_ptr(&cache);
	struct perf_event *event, *stopped = NULL;
	int i;

	lockdep_assert_irqs_disabled();
#pragma GCC unroll 4
	for (i = 0; i < 2 * KVMPT_NR_CONTEXTS; i++) {
		event = active_in(known, i);
		if (event && !(event->hw.state & PERF_HES_STOPPED))
			return event;
		/* While this one is stopped, another context's event can take the unit. */
		stopped = event ?: stopped;
	}
	return stopped;
}

/* That event in any state, if it is still in one of this CPU's contexts. */
struct perf_event *kvmpt_pt_by_id(u64 id)
{
	struct perf_event_context *ctx;
	struct perf_event *event;
	int i;

	for (i = 0; i < 2 * KVMPT_NR_CONTEXTS; i++) {
		ctx = context(i);
		if (!ctx)
			continue;
		for_each_event(event, ctx) {
			if (event->id == id)
				return event;
		}
	}
	return NULL;
}

void kvmpt_forget_task(void)
{
	int i;

	for (i = KVMPT_NR_CONTEXTS; i < 2 * KVMPT_NR_CONTEXTS; i++)
		__this_cpu_write(cache.findings[i].ctx, NULL);
}

/* A counter shows where its CPU's context is. Contexts are per-CPU data, and outlive us. */
static int __init locate_context(int index, u32 type, u64 config)
{
	struct perf_event_attr attr = {
		.size = sizeof(attr), .type = type, .config = config, .disabled = 1,
	};
	unsigned int cpu = cpumask_first(cpu_online_mask);
	struct perf_event *event;

	event = perf_event_create_kernel_counter(&attr, cpu, NULL, NULL, NULL);
	if (IS_ERR(event))
		return PTR_ERR(event);
	cpu_contexts[index] = (void __percpu __force *)((unsigned long)event->ctx -
							per_cpu_offset(cpu));
	return perf_event_release_kernel(event);
}

int __init kvmpt_pt_lookup_init(void)
{
	int err = locate_context(0, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);

	if (err || KVMPT_NR_CONTEXTS == 1)
		return err;
	err = locate_context(KVMPT_NR_CONTEXTS - 1, PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES);
	return err == -ENOENT ? 0 : err;
}
