// SPDX-License-Identifier: GPL-2.0
/*
 * The probes that pause and resume the trace. They are attached for as long as the module is
 * loaded. Each also makes a record, because a second probe on its tracepoint would slow every
 * exit; nothing that the pause relies on happens in those calls.
 */
#include "internal.h"
#include "pause.h"
#include "probes.h"
#include "pt_lookup.h"
#include "records.h"

/* IRQs are off, and stay so until the guest runs. */
void kvmpt_on_kvm_entry(void *data, struct kvm_vcpu *vcpu, bool not_on_every_kernel)
{
	kvmpt_record_entry(vcpu);
	kvmpt_pause();
}

void kvmpt_on_kvm_exit(void *data, struct kvm_vcpu *vcpu, u32 isa)
{
	kvmpt_resume();
	kvmpt_record_exit(vcpu, isa);
}

/* After an entry with no exit, the thread either returns to its VMM or leaves the CPU. */
void kvmpt_on_kvm_userspace_exit(void *data, u32 reason, int err)
{
	kvmpt_resume();
	kvmpt_record_to_vmm(reason, err);
}

/* IRQs are off. */
void kvmpt_on_sched_switch(void *data, bool preempt, struct task_struct *prev,
			   struct task_struct *next, unsigned int prev_state)
{
	kvmpt_resume();
	kvmpt_forget_task();
	kvmpt_record_switch(preempt, prev, prev_state);
}

int __init kvmpt_start_pausing(void)
{
	int err = kvmpt_attach(KVMPT_RESUME_PROBES);

	if (err)
		return err;
	err = kvmpt_attach(KVMPT_PAUSE_PROBES);
	if (err)
		kvmpt_detach(KVMPT_RESUME_PROBES);
	return err;
}

static void resume_here(void *unused)
{
	kvmpt_resume();
}

void kvmpt_stop_pausing(void)
{
	kvmpt_detach(KVMPT_PAUSE_PROBES);
	/* A guest that is running would come back to find no probe that resumes. */
	on_each_cpu(resume_here, NULL, true);
	kvmpt_detach(KVMPT_RESUME_PROBES);
}
