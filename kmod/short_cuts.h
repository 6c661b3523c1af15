/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The four records that nearly every exit has, where struct short_cut allows. Each function returns
 * false if the record needs records.h. None makes a call, so none has registers to save.
 */
#ifndef KVMPT_SHORT_CUTS_H
#define KVMPT_SHORT_CUTS_H

#include "counting.h"
#include "guest.h"

/* Nothing in between looks at the flag, and KVM does not run where these need a hypervisor. */
static __always_inline unsigned long stop_irqs(void)
{
	unsigned long flags;

	asm volatile("pushf; pop %0; cli" : "=r" (flags) : : "memory");
	return flags;
}

static __always_inline void restore_irqs(unsigned long flags)
{
	if (flags & X86_EFLAGS_IF)
		native_irq_enable();
}

/*
 * With IRQs off, so that a ring is in time order. Like local_clock(), it reads the TSC with no
 * fence. The compiler does not join the stores of the small fields, so they go as two words.
 */
static __always_inline bool write_quickly(struct ring *ring, u8 type, u8 flags, u32 value)
{
	bool of_vcpu = type == KVMPT_ENTRY || type == KVMPT_EXIT;
	struct kvmpt_record *record = ring->cut.next;
	u64 *words = (u64 *)record;

	BUILD_BUG_ON(offsetof(struct kvmpt_record, pid) != 16 ||
		     offsetof(struct kvmpt_record, type) != 30);
	if (unlikely(record >= ring->cut.end))
		return false;
	record->time = rdtsc();
	record->value = value;
	words[2] = ring->cut.pid_and_tid;
	words[3] = (of_vcpu ? ring->cut.vm_and_vcpu : 0) | (u64)type << 48;
	if (of_vcpu)
		WRITE_ONCE(record->flags, flags);
	ring->cut.next = record + 1;
	barrier();
	ring->shared->head++;
	return true;
}

static __always_inline struct kvmpt_step step_now(u8 type, u8 flags, u32 value)
{
	return (struct kvmpt_step) { rdtsc(), value, raw_smp_processor_id(), type, flags };
}

/* Logs the exit, or the TO_VMM or FROM_VMM that is due. */
static __always_inline void log_quickly(struct short_cut *cut, u8 type, u8 flags, u32 value)
{
	int number = type == KVMPT_EXIT ? 0 : type == KVMPT_TO_VMM ? 1 : 2;

	cut->stage = KVMPT_IN_KVM + number;
	cut->exit[number] = step_now(type, flags, value);
	barrier();
	cut->thread->head++;
}

static __always_inline bool may_count_entry(struct ring *ring)
{
	return ring->cut.stage == KVMPT_BACK_IN_KVM || ring->cut.stage == KVMPT_IN_KVM;
}

/* KVM has IRQs off for an entry. */
static __always_inline bool count_entry(struct ring *ring, struct kvm_vcpu *vcpu)
{
	struct short_cut *cut = &ring->cut;
	struct kvmpt_step *next;

	if (vcpu != cut->vcpu)
		return false;
	next = kvmpt_enter_quickly(ring->reader, cut->thread, cut->exit, cut->stage == KVMPT_IN_KVM,
				   step_now(KVMPT_ENTRY, nested_flag(vcpu), 0));
	if (!next)
		return false;
	cut->exit = next;
	cut->stage = KVMPT_IN_GUEST;
	return true;
}

static __always_inline bool write_entry(struct ring *ring, struct kvm_vcpu *vcpu)
{
	return vcpu == ring->cut.vcpu && write_quickly(ring, KVMPT_ENTRY, nested_flag(vcpu), 0);
}

/* KVM has preemption off for an exit. An interrupt writes to the ring, and never to a log. */
static __always_inline bool take_exit(struct ring *ring, struct kvm_vcpu *vcpu, u32 isa)
{
	u8 flags = nested_flag(vcpu);
	unsigned long irq_flags;
	u32 reason;
	bool is_done;

	if (isa == KVMPT_ISA_VMX) {
		reason = exit_reason(vcpu, true);
		flags |= KVMPT_F_VMX;
	} else if (likely(ring->cut.vmcb && ring->cut.vmcb == unchecked_vmcb(vcpu))) {
		reason = ring->cut.vmcb->control.exit_code;
		flags |= KVMPT_F_SVM;
	} else {
		return false;
	}
	if (likely(ring->cut.stage == KVMPT_IN_GUEST)) {
		log_quickly(&ring->cut, KVMPT_EXIT, flags, reason);
		return true;
	}
	irq_flags = stop_irqs();
	is_done = write_quickly(ring, KVMPT_EXIT, flags, reason);
	restore_irqs(irq_flags);
	return is_done;
}

static __always_inline bool take_vmm_step(struct ring __percpu *rings, u8 type, u32 value)
{
	unsigned long irq_flags = stop_irqs();
	struct ring *ring = raw_cpu_ptr(rings);
	enum kvmpt_stage due = type == KVMPT_TO_VMM ? KVMPT_IN_KVM : KVMPT_IN_VMM;
	bool is_done = true;

	if (likely(ring->cut.stage == due && value != KVM_EXIT_HLT))
		log_quickly(&ring->cut, type, 0, value);
	else
		is_done = write_quickly(ring, type, 0, value);
	restore_irqs(irq_flags);
	return is_done;
}

#endif
