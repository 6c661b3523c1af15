/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The tracepoint probes. None blocks, allocates or waits. Newer kernels leave preemption as it was
 * at the tracepoint, so a probe turns IRQs off before it touches its CPU's data.
 */
#ifndef KVMPT_PROBES_H
#define KVMPT_PROBES_H

#include <linux/kvm_host.h>

/* pause_probes.c */
void kvmpt_on_sched_switch(void *data, bool preempt, struct task_struct *prev,
			   struct task_struct *next, unsigned int prev_state);
void kvmpt_on_kvm_userspace_exit(void *data, u32 reason, int err);
void kvmpt_on_kvm_exit(void *data, struct kvm_vcpu *vcpu, u32 isa);
void kvmpt_on_kvm_entry(void *data, struct kvm_vcpu *vcpu, bool not_on_every_kernel);

/* record_probes.c */
void kvmpt_on_kvm_fpu(void *data, int load);
void kvmpt_on_kvm_vcpu_wakeup(void *data, u64 ns, bool waited, bool valid);
void kvmpt_on_kvm_try_async_get_page(void *data, u64 address, u64 frame);
void kvmpt_on_kvm_async_pf_ready(void *data, u64 token, u64 address);
void kvmpt_on_sched_waking(void *data, struct task_struct *task);
void kvmpt_on_softirq_entry(void *data, unsigned int kind);
void kvmpt_on_kvm_mmio(void *data, int type, int len, u64 gpa, void *value);
void kvmpt_on_kvm_fast_mmio(void *data, u64 gpa);

/* tracepoints.c. Callers serialize these. */
enum kvmpt_probe_group { KVMPT_RESUME_PROBES, KVMPT_PAUSE_PROBES, KVMPT_RECORD_PROBES };

/* Fails, with the name in the kernel's log, if one is missing or does not fit its probe. */
int kvmpt_find_tracepoints(void);
int kvmpt_attach(enum kvmpt_probe_group group);
/* No probe of the group is running when this returns. */
void kvmpt_detach(enum kvmpt_probe_group group);

/* prototypes.c: the running kernel's BTF. Null if it has none that can be read. */
struct kvmpt_types *kvmpt_types_read(void);
void kvmpt_types_free(struct kvmpt_types *types);
/* Writes the arguments as kvmpt_tracepoints.h does. Returns false if they are not known. */
bool kvmpt_arguments_of(const struct kvmpt_types *types, const char *tracepoint, char *text,
			size_t size);

#endif
