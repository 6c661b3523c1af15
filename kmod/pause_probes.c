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
#include "short_cuts.h"

static __always_inline struct ring *lone_ring(void)
{
	return raw_cpu_ptr(READ_ONCE(kvmpt_lone_rings));
}

/* A probe ends with one of these rarer or longer ways, so that its usual one saves no registers. */
static noinline void record_and_pause(struct kvm_vcpu *vcpu)
{
	kvmpt_record_entry(vcpu);
	kvmpt_pause();
}

static noinline void count_and_pause(struct ring *ring, struct kvm_vcpu *vcpu)
{
	if (likely(count_entry(ring, vcpu)))
		kvmpt_pause();
	else
		record_and_pause(vcpu);
}

/* IRQs are off, and stay so until the guest runs. */
void kvmpt_on_kvm_entry(void *data, struct kvm_vcpu *vcpu, bool not_on_every_kernel)
{
	struct ring *ring = lone_ring();

	if (likely(may_count_entry(ring)))
		count_and_pause(ring, vcpu);
	else if (write_entry(ring, vcpu) || !first_reader())
		kvmpt_pause();
	else
		record_and_pause(vcpu);
}

static __always_inline void record_exit(struct kvm_vcpu *vcpu, u32 isa)
{
	if (!take_exit(lone_ring(), vcpu, isa) && first_reader())
		kvmpt_record_exit(vcpu, isa);
}

static noinline void resume_and_record_exit(struct kvm_vcpu *vcpu, u32 isa)
{
	kvmpt_resume_paused();
	record_exit(vcpu, isa);
}

void kvmpt_on_kvm_exit(void *data, struct kvm_vcpu *vcpu, u32 isa)
{
	if (kvmpt_is_paused())
		resume_and_record_exit(vcpu, isa);
	else
		record_exit(vcpu, isa);
}

static noinline void resume_and_record_return(u32 reason)
{
	kvmpt_resume_paused();
	kvmpt_record_vmm_step(KVMPT_TO_VMM, reason);
}

/* After an entry with no exit, the thread either returns to its VMM or leaves the CPU. */
void kvmpt_on_kvm_userspace_exit(void *data, u32 reason, int err)
{
	if (err == -EINTR)
		reason = KVM_EXIT_INTR;
	if (unlikely(kvmpt_is_paused()))
		resume_and_record_return(reason);
	else if (!take_vmm_step(READ_ONCE(kvmpt_lone_rings), KVMPT_TO_VMM, reason) && first_reader())
		kvmpt_record_vmm_step(KVMPT_TO_VMM, reason);
}

/* IRQs are off. */
void kvmpt_on_sched_switch(void *data, bool preempt, struct task_struct *prev,
			   struct task_struct *next, unsigned int prev_state)
{
	kvmpt_resume();
	kvmpt_forget_task();
	if (first_reader())
		kvmpt_record_switch(preempt, prev, next, prev_state);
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
