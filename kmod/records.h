/* SPDX-License-Identifier: GPL-2.0 */
/* Making records: the part that every exit runs, inline. record_probes.c has the rest. */
#ifndef KVMPT_RECORDS_H
#define KVMPT_RECORDS_H

#include <linux/sched/clock.h>

#include "guest.h"
#include "ring.h"

/*
 * A bit per tid, set for threads that have left a guest. NULL while nobody subscribes, and no
 * records are made then. netlink.c serializes changes to the pointer, and the bits are freed only
 * after all running probes have returned. Probes change bits atomically.
 */
extern unsigned long *kvmpt_vcpu_threads;

/* KVMPT_WANT_*. Written by netlink.c while @kvmpt_vcpu_threads is NULL; read by probes. */
extern u32 kvmpt_options;

/* Pairs with the release in kvmpt_records_start(). */
#define recording()	smp_load_acquire(&kvmpt_vcpu_threads)

/* Any record, under any options. */
void kvmpt_report(u8 type, u8 flags, struct task_struct *task, struct kvm_vcpu *vcpu, u64 value);
void kvmpt_report_exit(struct kvm_vcpu *vcpu, bool vmx, unsigned long *threads);
void kvmpt_report_sleep(unsigned int state, unsigned long *threads);

/* Writes a record and its @count details, or none of them. Call it with IRQs off. */
static __always_inline void write_record(u8 type, u8 flags, struct task_struct *task, u32 vm,
					 u16 vcpu, u64 value, bool tsc,
					 const struct kvmpt_detail *details, u32 count)
{
	struct ring *ring = this_cpu_ptr(&kvmpt_rings);
	struct kvmpt_record *record;
	u64 head = ring->head;
	u32 i;

	BUILD_BUG_ON(KVM_MAX_VCPU_IDS > U16_MAX || sizeof(*details) != sizeof(*record));
	if (unlikely(!ring_has_room(ring, head + count + 1))) {
		ring_drop(ring, type);
		return;
	}
	for (i = 0; i < count; i++)
		memcpy(ring_slot(ring, head++), &details[i], sizeof(*details));
	record = ring_slot(ring, head);
	record->value = value;
	record->pid = task->tgid;
	record->tid = task->pid;
	record->vm = vm;
	record->vcpu = vcpu;
	record->type = type;
	record->flags = flags | ring->next_flags;
	/* Stamped with IRQs off, so that a ring is in time order. */
	record->time = tsc ? rdtsc_ordered() : local_clock();
	ring_publish(ring, head + 1);
}

/* As kvmpt_report(), but with no call under the usual options. An entry has IRQs off already. */
static __always_inline void report_fast(u8 type, u8 flags, struct kvm_vcpu *vcpu, u64 value)
{
	bool of_vcpu = type == KVMPT_ENTRY || type == KVMPT_EXIT;
	unsigned long irq_flags = 0;

	if (unlikely(kvmpt_options != KVMPT_WANT_TSC || (of_vcpu && !has_inode(vcpu->kvm)))) {
		kvmpt_report(type, flags, current, vcpu, value);
		return;
	}
	if (type != KVMPT_ENTRY)
		local_irq_save(irq_flags);
	write_record(type, flags, current, of_vcpu ? inode_of(vcpu->kvm) : 0,
		     of_vcpu ? vcpu->vcpu_id : 0, value, true, NULL, 0);
	if (type != KVMPT_ENTRY)
		local_irq_restore(irq_flags);
}

static __always_inline u8 nested_flag(struct kvm_vcpu *vcpu)
{
	return vcpu->arch.hflags & HF_GUEST_MASK ? KVMPT_F_NESTED : 0;
}

static __always_inline void kvmpt_record_entry(struct kvm_vcpu *vcpu)
{
	if (recording())
		report_fast(KVMPT_ENTRY, nested_flag(vcpu), vcpu, 0);
}

static __always_inline void kvmpt_record_exit(struct kvm_vcpu *vcpu, u32 isa)
{
	unsigned long *threads = recording();

	if (threads)
		kvmpt_report_exit(vcpu, isa == KVMPT_ISA_VMX, threads);
}

static __always_inline void kvmpt_record_to_vmm(u32 reason, int err)
{
	if (recording())
		report_fast(KVMPT_TO_VMM, 0, NULL, err == -EINTR ? KVM_EXIT_INTR : reason);
}

static __always_inline void kvmpt_record_switch(bool preempt, struct task_struct *prev,
						unsigned int state)
{
	unsigned long *threads = recording();

	if (threads && !preempt && state && test_bit(prev->pid, threads))
		kvmpt_report_sleep(state, threads);
}

#endif
