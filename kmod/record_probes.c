// SPDX-License-Identifier: GPL-2.0
/* Makes the records. These probes are attached only while someone subscribes. */
#include <linux/compat.h>
#include <linux/vmalloc.h>

#include "internal.h"
#include "probes.h"
#include "records.h"

unsigned long *kvmpt_vcpu_threads __read_mostly;
u32 kvmpt_options __read_mostly;

/* What tells KVM's preempt notifiers from others'. Any exit may write it, with the same value. */
static const struct preempt_ops *kvm_preempt_ops __read_mostly;

noinline void kvmpt_report(u8 type, u8 flags, struct task_struct *task, struct kvm_vcpu *vcpu,
			   u64 value)
{
	struct kvmpt_detail details[2];
	unsigned long irq_flags;
	int count = 0;

	if (type == KVMPT_EXIT && (kvmpt_options & KVMPT_WANT_GUEST_STATE))
		count = kvmpt_guest_state(vcpu, flags & KVMPT_F_VMX, details);
	if (type == KVMPT_ENTRY && (kvmpt_options & KVMPT_WANT_GUEST_CLOCK))
		details[count++] = (struct kvmpt_detail) {
			.type = KVMPT_GUEST_CLOCK,
			.clock = { vcpu->arch.tsc_offset, vcpu->arch.tsc_scaling_ratio },
		};
	local_irq_save(irq_flags);
	write_record(type, flags, task, vcpu ? kvmpt_vm_token(vcpu->kvm) : 0, vcpu ? vcpu->vcpu_id : 0,
		     value, kvmpt_options & KVMPT_WANT_TSC, details, count);
	local_irq_restore(irq_flags);
}

noinline void kvmpt_report_exit(struct kvm_vcpu *vcpu, bool vmx, unsigned long *threads)
{
	/* Testing first keeps the cache line shared. */
	if (unlikely(!test_bit(current->pid, threads))) {
		WRITE_ONCE(kvm_preempt_ops, vcpu->preempt_notifier.ops);
		set_bit(current->pid, threads);
	}
	report_fast(KVMPT_EXIT, nested_flag(vcpu) | (vmx ? KVMPT_F_VMX : KVMPT_F_SVM), vcpu,
		    exit_reason(vcpu, vmx));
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

/* The running thread, which has left a guest before, is about to sleep or to end. */
void kvmpt_report_sleep(unsigned int state, unsigned long *threads)
{
	struct kvm_vcpu *vcpu = loaded_vcpu();

	if (state & TASK_DEAD) {
		clear_bit(current->pid, threads);
		return;
	}
	if (!vcpu || vcpu->preempt_notifier.ops != READ_ONCE(kvm_preempt_ops))
		return;
	if (vcpu->stat.generic.blocking)
		kvmpt_report(waits_for_page(vcpu) ? KVMPT_PAGE_WAIT : KVMPT_HALT_SLEEP, 0, current,
			     vcpu, 0);
}

/* KVM_RUN has no tracepoint at its start, but loads the guest's FPU state first of all. */
void kvmpt_on_kvm_fpu(void *data, int load)
{
	struct pt_regs *regs;

	if (!load || !recording())
		return;
	regs = task_pt_regs(current);
	if ((u32)(in_ia32_syscall() ? regs->cx : regs->si) == KVM_RUN)
		report_fast(KVMPT_FROM_VMM, 0, NULL, 0);
}

void kvmpt_on_kvm_vcpu_wakeup(void *data, u64 ns, bool waited, bool valid)
{
	if (recording())
		kvmpt_report(KVMPT_HALT_END, 0, current, loaded_vcpu(), ns);
}

void kvmpt_on_kvm_try_async_get_page(void *data, u64 address, u64 frame)
{
	if (recording())
		kvmpt_report(KVMPT_PAGE_MISSING, 0, current, loaded_vcpu(), 0);
}

void kvmpt_on_kvm_async_pf_ready(void *data, u64 token, u64 address)
{
	if (recording())
		kvmpt_report(KVMPT_PAGE_READY, 0, current, loaded_vcpu(), 0);
}

void kvmpt_on_sched_waking(void *data, struct task_struct *task)
{
	unsigned long *threads = recording();

	if (threads && test_bit(task->pid, threads))
		kvmpt_report(KVMPT_WAKE, 0, task, NULL, in_task() ? current->pid : 0);
}

/* An EPT misconfiguration does not say whether the guest read or wrote. */
static void report_mmio(bool write)
{
	if (recording() && (kvmpt_options & KVMPT_WANT_GUEST_STATE))
		kvmpt_report(KVMPT_MMIO, 0, current, loaded_vcpu(), write);
}

void kvmpt_on_kvm_mmio(void *data, int type, int len, u64 gpa, void *value)
{
	/* KVM_TRACE_MMIO_WRITE, from a header that would define the tracepoints again. */
	report_mmio(type == 2);
}

void kvmpt_on_kvm_fast_mmio(void *data, u64 gpa)
{
	report_mmio(true);
}

int kvmpt_records_start(u32 options)
{
	unsigned long *threads = vzalloc(BITS_TO_BYTES(PID_MAX_LIMIT));
	int err = threads ? kvmpt_attach(KVMPT_RECORD_PROBES) : -ENOMEM;

	if (err) {
		vfree(threads);
		return err;
	}
	kvmpt_options = options;
	/* Pairs with the acquire in recording(). */
	smp_store_release(&kvmpt_vcpu_threads, threads);
	return 0;
}

/* No probe is writing a record when this returns. */
void kvmpt_records_stop(void)
{
	unsigned long *threads = xchg(&kvmpt_vcpu_threads, NULL);

	/* This waits for the running probes of every tracepoint. */
	kvmpt_detach(KVMPT_RECORD_PROBES);
	vfree(threads);
}
