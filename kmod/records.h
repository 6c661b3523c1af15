/* SPDX-License-Identifier: GPL-2.0 */
/* Each of these makes a record for every reader. The probes try short_cuts.h first. */
#ifndef KVMPT_RECORDS_H
#define KVMPT_RECORDS_H

#include <linux/kvm_host.h>

void kvmpt_record_entry(struct kvm_vcpu *vcpu);
void kvmpt_record_exit(struct kvm_vcpu *vcpu, u32 isa);
void kvmpt_record_vmm_step(u8 type, u32 value);
void kvmpt_record_switch(bool preempt, struct task_struct *prev, struct task_struct *next,
			 unsigned int state);

#endif
