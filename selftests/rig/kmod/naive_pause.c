// SPDX-License-Identifier: GPL-2.0
/* For tests: pauses by clearing TraceEn, which a PMI undoes. The PMI sweep must catch it. */
#include <linux/module.h>
#include <linux/tracepoint.h>

#include "msr.h"

extern struct tracepoint __tracepoint_kvm_entry, __tracepoint_kvm_exit;

/* Its own CPU's probes only. */
static DEFINE_PER_CPU(bool, paused);

static void naive_pause(void *data)
{
	u64 control = rig_read_msr(MSR_IA32_RTIT_CTL);

	this_cpu_or(paused, control & RTIT_CTL_TRACEEN);
	rig_write_msr(MSR_IA32_RTIT_CTL, control & ~RTIT_CTL_TRACEEN);
}

static void naive_resume(void *data)
{
	u64 control = rig_read_msr(MSR_IA32_RTIT_CTL);

	if (this_cpu_xchg(paused, false))
		rig_write_msr(MSR_IA32_RTIT_CTL, control | RTIT_CTL_TRACEEN);
}

static int __init naive_init(void)
{
	return tracepoint_probe_register(&__tracepoint_kvm_exit, naive_resume, NULL) ?:
	       tracepoint_probe_register(&__tracepoint_kvm_entry, naive_pause, NULL);
}
module_init(naive_init);

static void __exit naive_exit(void)
{
	tracepoint_probe_unregister(&__tracepoint_kvm_entry, naive_pause, NULL);
	tracepoint_probe_unregister(&__tracepoint_kvm_exit, naive_resume, NULL);
	tracepoint_synchronize_unregister();
}
module_exit(naive_exit);

MODULE_DESCRIPTION("An unsafe way to pause PT, for kvmpt's tests");
MODULE_LICENSE("GPL");
