// SPDX-License-Identifier: GPL-2.0
/* Makes the records. The probes here are attached only while there is a reader. */
#include <linux/compat.h>
#include <linux/sched/clock.h>

#include "probes.h"
#include "records.h"
#include "short_cuts.h"

DEFINE_PER_CPU(struct kvmpt_walk, kvmpt_walk);

/* What tells KVM's preempt notifiers from others'. Any exit may write it, with the same value. */
static const struct preempt_ops *kvm_preempt_ops __read_mostly;

static bool counts(const struct kvmpt_reader *reader)
{
	return reader->settings.threads;
}

static u64 now_for(const struct kvmpt_reader *reader)
{
	return reader->settings.options & KVMPT_WANT_TSC ? rdtsc_ordered() : local_clock();
}

static struct kvmpt_record record_of(struct task_struct *task, struct kvm_vcpu *vcpu, u8 type,
				     u64 value)
{
	BUILD_BUG_ON(KVM_MAX_VCPU_IDS > U16_MAX);
	return (struct kvmpt_record) {
		.value = value, .pid = task->tgid, .tid = task->pid, .type = type,
		.vm = vcpu ? kvmpt_vm_token(vcpu->kvm) : 0, .vcpu = vcpu ? vcpu->vcpu_id : 0,
	};
}

/* After an entry, with IRQs off. A thread that has no mark yet needs the long way. */
static void open_short_cut(struct kvmpt_reader *reader, struct kvm_vcpu *vcpu,
			   const struct kvmpt_record *entry)
{
	struct ring *ring = this_cpu_ptr(reader->rings);
	u64 head = READ_ONCE(ring->shared->head);
	struct short_cut *cut = &ring->cut;
	struct kvmpt_thread *thread;
	u32 exit;

	if (reader->settings.options != KVMPT_WANT_TSC || !*kvmpt_mark_of(reader, entry->tid))
		return;
	cut->vcpu = vcpu;
	cut->vmcb = boot_cpu_has(X86_FEATURE_VMX) ? NULL : current_vmcb(vcpu);
	if (counts(reader)) {
		thread = kvmpt_thread_of(reader, entry->tid);
		/* The reader could have moved it. */
		exit = READ_ONCE(thread->exit) % KVMPT_LOG_STEPS;
		cut->thread = thread;
		cut->exit = &thread->log[exit];
		if (thread->limit && exit + KVMPT_USUAL_STEPS <= KVMPT_LOG_STEPS)
			cut->stage = KVMPT_IN_GUEST;
	} else if (ring->slots && !ring->has_dropped) {
		cut->pid_and_tid = entry->pid | (u64)entry->tid << 32;
		cut->vm_and_vcpu = entry->vm | (u64)entry->vcpu << 32;
		cut->next = ring_slot(reader, ring, head);
		cut->end = min(cut->next + ring_room(ring, head),
			       ring->slots + reader->settings.ring_slots);
	}
}

static void deliver(struct kvmpt_reader *reader, struct kvmpt_record *record,
		    const struct kvmpt_detail *details, u32 count)
{
	unsigned long irq_flags;

	local_irq_save(irq_flags);
	ring_close_short_cut(this_cpu_ptr(reader->rings));
	record->time = now_for(reader);
	if (counts(reader))
		record->value = (u64)smp_processor_id() << 32 | min_t(u64, record->value, U32_MAX);
	/* Details would be lost in a log, so their reader assigns no counter slots. */
	if (counts(reader) && !(count && kvmpt_is_wanted(reader, record->tid, smp_processor_id()))) {
		kvmpt_take(reader, record);
	} else {
		if (record->type == KVMPT_EXIT && !*kvmpt_mark_of(reader, record->tid))
			*kvmpt_mark_of(reader, record->tid) = KVMPT_HEARD;
		kvmpt_ring_write(reader, record, details, count);
	}
	local_irq_restore(irq_flags);
}

/* Any record of the running thread. */
static void report(struct kvmpt_reader *reader, struct kvm_vcpu *vcpu, u8 type, u8 flags, u64 value)
{
	struct kvmpt_record record = record_of(current, vcpu, type, value);
	u32 options = reader->settings.options;
	struct kvmpt_detail details[2];
	int count = 0;

	record.flags = flags;
	/* Testing first keeps the cache line shared. */
	if (type == KVMPT_EXIT && !READ_ONCE(kvm_preempt_ops))
		WRITE_ONCE(kvm_preempt_ops, vcpu->preempt_notifier.ops);
	if (type == KVMPT_EXIT && (options & KVMPT_WANT_GUEST_STATE))
		count = kvmpt_guest_state(vcpu, flags & KVMPT_F_VMX, details);
	if (type == KVMPT_ENTRY && (options & KVMPT_WANT_GUEST_CLOCK))
		details[count++] = (struct kvmpt_detail) {
			.type = KVMPT_GUEST_CLOCK,
			.clock = { vcpu->arch.tsc_offset, vcpu->arch.tsc_scaling_ratio },
		};
	deliver(reader, &record, details, count);
	if (type == KVMPT_ENTRY)
		open_short_cut(reader, vcpu, &record);
}

static void report_about(struct kvmpt_reader *reader, struct task_struct *task, u8 type, u8 flags,
			 u64 value)
{
	struct kvmpt_record record = record_of(task, NULL, type, value);

	record.flags = flags;
	deliver(reader, &record, NULL, 0);
}

void kvmpt_record_entry(struct kvm_vcpu *vcpu)
{
	struct kvmpt_reader *reader;
	struct ring *ring;

	for_each_reader(reader) {
		ring = this_cpu_ptr(reader->rings);
		if (!(may_count_entry(ring) ? count_entry(ring, vcpu) : write_entry(ring, vcpu)))
			report(reader, vcpu, KVMPT_ENTRY, nested_flag(vcpu), 0);
	}
}

void kvmpt_record_exit(struct kvm_vcpu *vcpu, u32 isa)
{
	bool vmx = isa == KVMPT_ISA_VMX;
	struct kvmpt_reader *reader;

	for_each_reader(reader) {
		if (!take_exit(this_cpu_ptr(reader->rings), vcpu, isa))
			report(reader, vcpu, KVMPT_EXIT,
			       nested_flag(vcpu) | (vmx ? KVMPT_F_VMX : KVMPT_F_SVM),
			       exit_reason(vcpu, vmx));
	}
}

void kvmpt_record_vmm_step(u8 type, u32 value)
{
	struct kvmpt_reader *reader;

	for_each_reader(reader) {
		if (!take_vmm_step(reader->rings, type, value))
			report(reader, NULL, type, 0, value);
	}
}

/* KVM_RUN has no tracepoint at its start, but loads the guest's FPU state first of all. */
void kvmpt_on_kvm_fpu(void *data, int load)
{
	struct pt_regs *regs;

	if (!load)
		return;
	regs = task_pt_regs(current);
	if (likely((u32)regs->si == KVM_RUN || (in_ia32_syscall() && (u32)regs->cx == KVM_RUN)) &&
	    !take_vmm_step(READ_ONCE(kvmpt_lone_rings), KVMPT_FROM_VMM, 0))
		kvmpt_record_vmm_step(KVMPT_FROM_VMM, 0);
}

/*
 * For KVM's own tracepoints. Newer kernels export kvm_get_running_vcpu() to KVM alone, but loading
 * a vCPU also puts its notifier first in the thread's list, which only that thread changes.
 */
static struct kvm_vcpu *loaded_vcpu(void)
{
	return hlist_entry_safe(current->preempt_notifiers.first, struct kvm_vcpu,
				preempt_notifier.link);
}

/*
 * KVM fetches a missing page in the background. Meanwhile it blocks the vCPU as if it had halted,
 * or it tells the guest, which halts if it has nothing else to run.
 */
static bool waits_for_page(struct kvm_vcpu *vcpu)
{
	if (vcpu->arch.mp_state != KVM_MP_STATE_RUNNABLE &&
	    vcpu->arch.mp_state != KVM_MP_STATE_HALTED)
		return false;
	/* A page in @done has come, and waits for the guest. */
	return vcpu->arch.apf.halted || (vcpu->async_pf.queued && list_empty(&vcpu->async_pf.done));
}

/* Why the running thread is about to sleep: KVMPT_HALT_SLEEP, KVMPT_PAGE_WAIT or 0. */
static u8 kind_of_sleep(void)
{
	struct kvm_vcpu *vcpu = loaded_vcpu();

	if (!vcpu || vcpu->preempt_notifier.ops != READ_ONCE(kvm_preempt_ops) ||
	    !vcpu->stat.generic.blocking)
		return 0;
	return waits_for_page(vcpu) ? KVMPT_PAGE_WAIT : KVMPT_HALT_SLEEP;
}

/* The running thread has run a guest, and now leaves its CPU. */
static noinline void report_departure(struct kvmpt_reader *reader, bool sleeps, unsigned int state)
{
	u8 sleep = sleeps ? kind_of_sleep() : 0;

	if (counts(reader) && (current->flags & PF_EXITING))
		report_about(reader, current, KVMPT_THREAD_END, 0, 0);
	else if (counts(reader))
		report_about(reader, current, KVMPT_SWITCH_OUT, sleeps ? 0 : KVMPT_F_PREEMPTED, sleep);
	else if (state & TASK_DEAD)
		*kvmpt_mark_of(reader, current->pid) = KVMPT_UNKNOWN;
	else if (sleep)
		report(reader, loaded_vcpu(), sleep, 0, 0);
}

void kvmpt_record_switch(bool preempt, struct task_struct *prev, struct task_struct *next,
				  unsigned int state)
{
	bool sleeps = !preempt && state;
	struct kvmpt_reader *reader;

	for_each_reader(reader) {
		ring_close_short_cut(this_cpu_ptr(reader->rings));
		if (*kvmpt_mark_of(reader, prev->pid))
			report_departure(reader, sleeps, state);
		if (!counts(reader))
			continue;
		kvmpt_note_switch(reader, smp_processor_id(), (struct kvmpt_switch) {
			now_for(reader), next->pid, next->tgid, prev->pid, prev->tgid, !sleeps });
		if (*kvmpt_mark_of(reader, next->pid))
			report_about(reader, next, KVMPT_SWITCH_IN, 0, 0);
	}
}

/* To each reader that has all of the @options. */
static void report_of_loaded_vcpu(u8 type, u64 value, u32 options)
{
	struct kvmpt_reader *reader;

	for_each_reader(reader) {
		if ((reader->settings.options & options) == options)
			report(reader, loaded_vcpu(), type, 0, value);
	}
}

void kvmpt_on_kvm_vcpu_wakeup(void *data, u64 ns, bool waited, bool valid)
{
	report_of_loaded_vcpu(KVMPT_HALT_END, ns, 0);
}

void kvmpt_on_kvm_try_async_get_page(void *data, u64 address, u64 frame)
{
	report_of_loaded_vcpu(KVMPT_PAGE_MISSING, 0, 0);
}

void kvmpt_on_kvm_async_pf_ready(void *data, u64 token, u64 address)
{
	report_of_loaded_vcpu(KVMPT_PAGE_READY, 0, 0);
}

void kvmpt_on_sched_waking(void *data, struct task_struct *task)
{
	struct kvmpt_reader *reader;

	for_each_reader(reader) {
		if (*kvmpt_mark_of(reader, task->pid))
			report_about(reader, task, KVMPT_WAKE, 0, in_task() ? current->pid : 0);
	}
}

/*
 * Where the exit is traced late, a softirq before that would pass for the guest's time. A preemption
 * that takes no time tells the reader that the guest has been left.
 */
void kvmpt_on_softirq_entry(void *data, unsigned int kind)
{
	struct kvmpt_reader *reader;

	if (!(current->flags & PF_VCPU))
		return;
	for_each_reader(reader) {
		if (!counts(reader) || !*kvmpt_mark_of(reader, current->pid))
			continue;
		report_about(reader, current, KVMPT_SWITCH_OUT, KVMPT_F_PREEMPTED, 0);
		report_about(reader, current, KVMPT_SWITCH_IN, 0, 0);
	}
}

/* An EPT misconfiguration does not say whether the guest read or wrote. */
void kvmpt_on_kvm_mmio(void *data, int type, int len, u64 gpa, void *value)
{
	/* KVM_TRACE_MMIO_WRITE, from a header that would define the tracepoints again. */
	report_of_loaded_vcpu(KVMPT_MMIO, type == 2, KVMPT_WANT_GUEST_STATE);
}

void kvmpt_on_kvm_fast_mmio(void *data, u64 gpa)
{
	report_of_loaded_vcpu(KVMPT_MMIO, true, KVMPT_WANT_GUEST_STATE);
}
