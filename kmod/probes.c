// SPDX-License-Identifier: GPL-2.0
/* The tracepoint probes. They run with preemption off, and never block, allocate or wait. */
#include <linux/compat.h>
#include <linux/kvm_host.h>
#include <linux/module.h>
#include <linux/sched/clock.h>
#include <linux/tracepoint.h>
#include <linux/vmalloc.h>

#include "guest.h"
#include "internal.h"
#include "pause.h"
#include "pt_lookup.h"
#include "ring.h"

/*
 * A bit per tid, set for threads that have left a guest. NULL while nobody subscribes, and no
 * records are made then. netlink.c serializes changes to the pointer; probes change bits
 * atomically.
 */
static unsigned long __rcu *vcpu_threads __read_mostly;

/* KVMPT_WANT_*. Written by netlink.c while @vcpu_threads is NULL; read by probes. */
static u32 options __read_mostly;

#define recording()	rcu_dereference_sched(vcpu_threads)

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

/* Any record, under any options. */
static noinline void report(u8 type, u8 flags, struct task_struct *task, struct kvm_vcpu *vcpu,
			    u64 value)
{
	struct kvmpt_detail details[2];
	unsigned long irq_flags;
	int count = 0;

	if (type == KVMPT_EXIT && (options & KVMPT_WANT_GUEST_STATE))
		count = kvmpt_guest_state(vcpu, flags & KVMPT_F_VMX, details);
	if (type == KVMPT_ENTRY && (options & KVMPT_WANT_GUEST_CLOCK))
		details[count++] = (struct kvmpt_detail) {
			.type = KVMPT_GUEST_CLOCK,
			.clock = { vcpu->arch.tsc_offset, vcpu->arch.tsc_scaling_ratio },
		};
	local_irq_save(irq_flags);
	write_record(type, flags, task, vcpu ? kvmpt_vm_token(vcpu->kvm) : 0, vcpu ? vcpu->vcpu_id : 0,
		     value, options & KVMPT_WANT_TSC, details, count);
	local_irq_restore(irq_flags);
}

/* The same for the records of every exit: inline, with no call, under the usual options. */
static __always_inline void report_fast(u8 type, u8 flags, struct kvm_vcpu *vcpu, u64 value)
{
	bool of_vcpu = type == KVMPT_ENTRY || type == KVMPT_EXIT;
	unsigned long irq_flags = 0;

	if (unlikely(options != KVMPT_WANT_TSC || (of_vcpu && !has_inode(vcpu->kvm)))) {
		report(type, flags, current, vcpu, value);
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

/* Takes only the first argument, which every kernel has. IRQs are off. */
static void on_entry(void *data, struct kvm_vcpu *vcpu)
{
	if (recording())
		report_fast(KVMPT_ENTRY, nested_flag(vcpu), vcpu, 0);
	kvmpt_pause();
}

static noinline void report_exit(struct kvm_vcpu *vcpu, bool vmx, unsigned long *threads)
{
	/* Testing first keeps the cache line shared. */
	if (unlikely(!test_bit(current->pid, threads)))
		set_bit(current->pid, threads);
	report_fast(KVMPT_EXIT, nested_flag(vcpu) | (vmx ? KVMPT_F_VMX : KVMPT_F_SVM), vcpu,
		    exit_reason(vcpu, vmx));
}

static void on_exit(void *data, struct kvm_vcpu *vcpu, u32 isa)
{
	unsigned long *threads;

	kvmpt_resume();
	threads = recording();
	if (threads)
		report_exit(vcpu, isa == KVMPT_ISA_VMX, threads);
}

/* After an entry with no exit, the thread either returns to its VMM or leaves the CPU. */
static void on_userspace_exit(void *data, u32 reason, int err)
{
	kvmpt_resume();
	if (recording())
		report_fast(KVMPT_TO_VMM, 0, NULL, err == -EINTR ? KVM_EXIT_INTR : reason);
}

static void on_switch(void *data, bool preempt, struct task_struct *prev,
		      struct task_struct *next, unsigned int prev_state)
{
	unsigned long *threads = recording();
	struct kvm_vcpu *vcpu;

	kvmpt_resume();
	kvmpt_forget_task();
	if (!threads || preempt || !prev_state || !test_bit(prev->pid, threads))
		return;
	vcpu = kvm_get_running_vcpu();
	if (prev_state & TASK_DEAD)
		clear_bit(prev->pid, threads);
	else if (vcpu && vcpu->stat.generic.blocking)
		report(KVMPT_HALT_SLEEP, 0, current, vcpu, 0);
}

/* KVM_RUN has no tracepoint at its start, but loads the guest's FPU state first of all. */
static void on_fpu(void *data, int load)
{
	struct pt_regs *regs;

	if (!load || !recording())
		return;
	regs = task_pt_regs(current);
	if ((u32)(in_ia32_syscall() ? regs->cx : regs->si) == KVM_RUN)
		report_fast(KVMPT_FROM_VMM, 0, NULL, 0);
}

static void on_halt_end(void *data, u64 ns, bool waited, bool valid)
{
	if (recording())
		report(KVMPT_HALT_END, 0, current, kvm_get_running_vcpu(), ns);
}

static void on_waking(void *data, struct task_struct *task)
{
	unsigned long *threads = recording();

	if (threads && test_bit(task->pid, threads))
		report(KVMPT_WAKE, 0, task, NULL, in_task() ? current->pid : 0);
}

/* An EPT misconfiguration does not say whether the guest read or wrote. */
static void report_mmio(bool write)
{
	if (recording() && (options & KVMPT_WANT_GUEST_STATE))
		report(KVMPT_MMIO, 0, current, kvm_get_running_vcpu(), write);
}

static void on_mmio(void *data, int type, int len, u64 gpa, void *value)
{
	/* KVM_TRACE_MMIO_WRITE, from a header that would define the tracepoints again. */
	report_mmio(type == 2);
}

static void on_fast_mmio(void *data, u64 gpa)
{
	report_mmio(true);
}

/* @tracepoint is written once, at load. Ours depends on KVM's module, so it cannot go away. */
static struct probe {
	const char *name;
	void *function;
	struct tracepoint *tracepoint;
} probes[] = {
	/* All that resumes is in place whenever the entry probe is. */
	{ "sched_switch", on_switch },
	{ "kvm_userspace_exit", on_userspace_exit },
	{ "kvm_exit", on_exit },
	{ "kvm_entry", on_entry },
	/* These only make records. */
	{ "kvm_fpu", on_fpu },
	{ "kvm_vcpu_wakeup", on_halt_end },
	{ "sched_waking", on_waking },
	{ "kvm_mmio", on_mmio },
	{ "kvm_fast_mmio", on_fast_mmio },
};

enum { ENTRY_PROBE = 3, FIRST_RECORD_PROBE };

static void detach(int first, int end)
{
	while (end-- > first)
		tracepoint_probe_unregister(probes[end].tracepoint, probes[end].function, NULL);
	tracepoint_synchronize_unregister();
}

static int attach(int first, int end)
{
	int i, err;

	for (i = first; i < end; i++) {
		err = tracepoint_probe_register(probes[i].tracepoint, probes[i].function, NULL);
		if (err) {
			detach(first, i);
			return err;
		}
	}
	return 0;
}

static void __init match_tracepoint(struct tracepoint *tracepoint, void *unused)
{
	int i;

	for (i = 0; i < ARRAY_SIZE(probes); i++) {
		if (!strcmp(probes[i].name, tracepoint->name))
			probes[i].tracepoint = tracepoint;
	}
}

static int __init match_module(struct notifier_block *block, unsigned long state, void *data)
{
	struct module *module = ((struct tp_module *)data)->mod;
	unsigned int i;

	if (state != MODULE_STATE_COMING || strcmp(module->name, "kvm"))
		return NOTIFY_DONE;
	for (i = 0; i < module->num_tracepoints; i++)
		match_tracepoint(tracepoint_ptr_deref(&module->tracepoints_ptrs[i]), NULL);
	return NOTIFY_OK;
}

int __init kvmpt_probes_init(void)
{
	struct notifier_block notifier = { .notifier_call = match_module };
	int i, err;

	for_each_kernel_tracepoint(match_tracepoint, NULL);
	/* Registering replays the modules that are loaded. */
	err = register_tracepoint_module_notifier(&notifier);
	if (err)
		return err;
	unregister_tracepoint_module_notifier(&notifier);

	for (i = 0; i < ARRAY_SIZE(probes); i++) {
		if (!probes[i].tracepoint) {
			pr_err("kvmpt: this kernel has no %s tracepoint\n", probes[i].name);
			return -EOPNOTSUPP;
		}
	}
	return attach(0, FIRST_RECORD_PROBE);
}

static void resume_here(void *unused)
{
	kvmpt_resume();
}

void kvmpt_probes_exit(void)
{
	detach(ENTRY_PROBE, FIRST_RECORD_PROBE);
	on_each_cpu(resume_here, NULL, true);
	detach(0, ENTRY_PROBE);
}

int kvmpt_records_start(u32 wanted)
{
	unsigned long *threads = vzalloc(BITS_TO_BYTES(PID_MAX_LIMIT));
	int err = threads ? attach(FIRST_RECORD_PROBE, ARRAY_SIZE(probes)) : -ENOMEM;

	options = wanted;
	if (err)
		vfree(threads);
	else
		rcu_assign_pointer(vcpu_threads, threads);
	return err;
}

/* No probe is writing a record when this returns. */
void kvmpt_records_stop(void)
{
	unsigned long *threads = rcu_replace_pointer(vcpu_threads, NULL, true);

	detach(FIRST_RECORD_PROBE, ARRAY_SIZE(probes));
	vfree(threads);
}
