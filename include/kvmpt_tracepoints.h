/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The tracepoints that the module attaches to, for its own checks and for kvmpt doctor's. This is
 * no part of the protocol.
 *
 * Each has the argument lists that its probe accepts. An integer is given by its bits, and a
 * pointer by the name of its target.
 */
#ifndef KVMPT_TRACEPOINTS_H
#define KVMPT_TRACEPOINTS_H

/* In the order of attaching: all that resumes the trace is in place before what pauses it. */
#define KVMPT_RESUME_TRACEPOINTS(X)					\
	X(sched_switch, "(8, task_struct*, task_struct*, 32)")		\
	X(kvm_userspace_exit, "(32, 32)")				\
	X(kvm_exit, "(kvm_vcpu*, 32)")

#define KVMPT_PAUSE_TRACEPOINTS(X)					\
	X(kvm_entry, "(kvm_vcpu*, 8) or (kvm_vcpu*)")

/* Attached only while there is a reader. */
#define KVMPT_RECORD_TRACEPOINTS(X)					\
	X(kvm_fpu, "(32)")						\
	X(kvm_vcpu_wakeup, "(64, 8, 8)")				\
	X(kvm_try_async_get_page, "(64, 64)")				\
	X(kvm_async_pf_ready, "(64, 64)")				\
	X(sched_waking, "(task_struct*)")				\
	X(softirq_entry, "(32)")					\
	X(kvm_mmio, "(32, 32, 64, *)")					\
	X(kvm_fast_mmio, "(64)")

#define KVMPT_TRACEPOINTS(X)						\
	KVMPT_RESUME_TRACEPOINTS(X)					\
	KVMPT_PAUSE_TRACEPOINTS(X)					\
	KVMPT_RECORD_TRACEPOINTS(X)

/* On AMD, older series take the host's interrupts after an exit before they trace that exit. */
#define KVMPT_PROMPT_EXIT_MAJOR	6
#define KVMPT_PROMPT_EXIT_MINOR	5

/* The newest series that the module was checked against and tested on. */
#define KVMPT_NEWEST_MAJOR	7
#define KVMPT_NEWEST_MINOR	3

#endif
