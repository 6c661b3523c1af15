// SPDX-License-Identifier: GPL-2.0
/*
 * For tests on VMX, where no emulator has PT: a PMU that kvmpt takes for intel_pt. It traces
 * nothing, but writes each start and stop into the ftrace buffer, among KVM's tracepoints.
 */
#include <linux/module.h>
#include <linux/perf_event.h>

static struct pmu pmu;

static int stand_in_init(struct perf_event *event)
{
	return event->attr.type == pmu.type ? 0 : -ENOENT;
}

/* trace_printk() would put a warning in the kernel's log. */
static void note(const char *text)
{
	/* Newer kernels take no length, and do not mind one. */
	int (*puts)(unsigned long ip, const char *text, int length) = (void *)__trace_puts;

	puts(_THIS_IP_, text, strlen(text));
}

static void stand_in_start(struct perf_event *event, int flags)
{
	event->hw.state = 0;
	note("stand-in start\n");
}

static void stand_in_stop(struct perf_event *event, int flags)
{
#ifdef PERF_EF_PAUSE
	if (!(flags & PERF_EF_PAUSE))
#endif
		event->hw.state = PERF_HES_STOPPED;
	note("stand-in stop\n");
}

static int stand_in_add(struct perf_event *event, int flags)
{
	stand_in_start(event, flags);
	return 0;
}

static void stand_in_read(struct perf_event *event)
{
}

static struct pmu pmu = {
	.module = THIS_MODULE,
#ifdef PERF_EF_PAUSE
	.capabilities = PERF_PMU_CAP_ITRACE | PERF_PMU_CAP_AUX_PAUSE,
#else
	.capabilities = PERF_PMU_CAP_ITRACE,
#endif
	.task_ctx_nr = perf_sw_context,
	.event_init = stand_in_init,
	.add = stand_in_add,
	.del = stand_in_stop,
	.start = stand_in_start,
	.stop = stand_in_stop,
	.read = stand_in_read,
};

static int __init stand_in_load(void)
{
	return perf_pmu_register(&pmu, "intel_pt", -1);
}
module_init(stand_in_load);

static void __exit stand_in_unload(void)
{
	perf_pmu_unregister(&pmu);
}
module_exit(stand_in_unload);

MODULE_DESCRIPTION("A stand-in for the Intel PT PMU, for kvmpt's tests");
MODULE_LICENSE("GPL");
