/* SPDX-License-Identifier: GPL-2.0 */
/* Reads what a record says about a vCPU. KVM does not export its vendor code's accessors. */
#ifndef KVMPT_GUEST_H
#define KVMPT_GUEST_H

#include <linux/kvm_host.h>
#include <asm/svm.h>
#include <asm/vmx.h>
#include <kvmpt.h>

/* Written before any probe is registered. */
extern bool kvmpt_vmread_works;

void kvmpt_guest_init(void);
u32 kvmpt_vm_token(struct kvm *kvm);
int kvmpt_guest_state(struct kvm_vcpu *vcpu, bool vmx, struct kvmpt_detail details[2]);

/*
 * The inode number of a VM's debugfs directory is new for every VM, whereas its address is soon
 * reused. The directory lasts as long as the VM, mounted or not.
 */
static __always_inline u32 inode_of(struct kvm *kvm)
{
	return d_inode(kvm->debugfs_dentry)->i_ino;
}

static __always_inline bool has_inode(struct kvm *kvm)
{
	return !IS_ERR_OR_NULL(kvm->debugfs_dentry);
}

/* Gives @fallback if the instruction fails or faults, as it does during a reboot. */
static __always_inline unsigned long read_vmcs(unsigned long field, unsigned long fallback)
{
	if (kvmpt_vmread_works)
		asm volatile("1: vmread %1, %0\n2:\n" _ASM_EXTABLE(1b, 2b)
			     : "+r" (fallback) : "r" (field) : "cc");
	return fallback;
}

/* The start of kvm_amd's private struct vcpu_svm. */
struct svm_prefix {
	struct kvm_vcpu vcpu;
	struct vmcb *vmcb;
	struct vmcb *vmcb01;
	unsigned long vmcb01_pa;
};

/* NULL unless the fields agree with each other, which they would not in another layout. */
static __always_inline struct vmcb *current_vmcb(struct kvm_vcpu *vcpu)
{
	struct svm_prefix *svm = container_of(vcpu, struct svm_prefix, vcpu);

	if (unlikely(svm->vmcb01 != __va(__sme_clr(svm->vmcb01_pa))))
		return NULL;
	if (unlikely(svm->vmcb != svm->vmcb01) &&
	    !(PAGE_ALIGNED(svm->vmcb) && virt_addr_valid(svm->vmcb)))
		return NULL;
	return svm->vmcb;
}

static __always_inline struct vmcb *unchecked_vmcb(struct kvm_vcpu *vcpu)
{
	return container_of(vcpu, struct svm_prefix, vcpu)->vmcb;
}

static __always_inline u8 nested_flag(struct kvm_vcpu *vcpu)
{
	return vcpu->arch.hflags & HF_GUEST_MASK ? KVMPT_F_NESTED : 0;
}

static __always_inline u32 exit_reason(struct kvm_vcpu *vcpu, bool vmx)
{
	struct vmcb *vmcb;

	/* The host cannot read a TDX vCPU's VMCS. The current one would be another VM's. */
	if (vmx && kvmpt_is_tdx(vcpu))
		return KVMPT_REASON_UNKNOWN;
	if (vmx)
		return read_vmcs(VM_EXIT_REASON, KVMPT_REASON_UNKNOWN);
	vmcb = current_vmcb(vcpu);
	return vmcb ? (u32)vmcb->control.exit_code : KVMPT_REASON_UNKNOWN;
}

#endif
