// SPDX-License-Identifier: GPL-2.0
/* The walks behind pt_lookup.h. */
#include <linux/device.h>

#include "pt_lookup.h"

DEFINE_PER_CPU(struct lookup_cache, kvmpt_cache);

/* Written at load. Each PMU is a device on it. */
static typeof_member(struct device, bus) pmu_bus;

#define PT_NAME	"intel_pt"

#define for_each_event(event, ctx) \
	list_for_each_entry_rcu(event, &(ctx)->event_list, event_entry, irqs_disabled())

static bool is_pt(struct perf_event *event)
{
	return (event->pmu->capabilities & PERF_PMU_CAP_ITRACE) &&
	       !strcmp(event->pmu->name, PT_NAME);
}

/* A per-task recorder opens an event for each CPU; the other CPUs' ones are of no interest. */
static bool can_run_here(struct perf_event *event)
{
	return event->cpu < 0 || event->cpu == smp_processor_id();
}

static void walk(struct perf_event_context *ctx, struct finding *finding)
{
	struct perf_event *event;

	*finding = (struct finding) { .ctx = ctx, .generation = READ_ONCE(ctx->generation) };
	/* An event that is added during the walk must leave the finding stale. */
	smp_rmb();
	for_each_event(event, ctx) {
		if (can_run_here(event) && is_pt(event)) {
			finding->pt_events++;
			finding->last_pt = event;
		}
	}
}

/* Several PT events in one context are rare, and at most one of them is active. */
static struct perf_event *find_active(struct perf_event_context *ctx)
{
	struct perf_event *event;

	for_each_event(event, ctx) {
		if (is_active(event) && is_pt(event))
			return event;
	}
	return NULL;
}

static struct perf_event *active_in(struct lookup_cache *known, int index)
{
	struct perf_event_context *ctx = context(known, index);
	struct finding *finding = &known->findings[index];

	if (!ctx)
		return NULL;
	if (is_stale(known, index, ctx))
		walk(ctx, finding);
	if (!finding->pt_events)
		return NULL;
	if (finding->pt_events > 1)
		return find_active(ctx);
	return is_active(finding->last_pt) ? finding->last_pt : NULL;
}

struct perf_event *kvmpt_search_pt(void)
{
	struct lookup_cache *known = this_cpu_ptr(&kvmpt_cache);
	struct perf_event *event, *stopped = NULL;
	int i;

	if (known->exec_id != current->self_exec_id) {
		kvmpt_forget_task();
		known->exec_id = current->self_exec_id;
	}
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
		ctx = context(this_cpu_ptr(&kvmpt_cache), i);
		if (!ctx)
			continue;
		for_each_event(event, ctx) {
			if (event->id == id)
				return event;
		}
	}
	return NULL;
}

bool kvmpt_driver_has_aux_pause(void)
{
	struct device *device = pmu_bus ? bus_find_device_by_name(pmu_bus, NULL, PT_NAME) : NULL;
	bool answer = device && kvmpt_has_aux_pause(dev_get_drvdata(device));

	put_device(device);
	return answer;
}

/* A counter shows where its CPU's context is. Contexts are per-CPU data, and outlive us. */
static int __init locate_context(int index, u32 type, u64 config)
{
	struct perf_event_attr attr = {
		.size = sizeof(attr), .type = type, .config = config, .disabled = 1,
	};
	unsigned int cpu = cpumask_first(cpu_online_mask);
	struct perf_event_context __percpu *contexts;
	struct perf_event *event;

	event = perf_event_create_kernel_counter(&attr, cpu, NULL, NULL, NULL);
	if (IS_ERR(event))
		return PTR_ERR(event);
	if (event->pmu->dev)
		pmu_bus = event->pmu->dev->bus;
	contexts = (void __percpu __force *)((unsigned long)event->ctx - per_cpu_offset(cpu));
	for_each_possible_cpu(cpu) {
		per_cpu(kvmpt_cache, cpu).findings[index] =
			(struct finding) { .ctx = per_cpu_ptr(contexts, cpu), .generation = U64_MAX };
	}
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
