// SPDX-License-Identifier: GPL-2.0
/* The part of guest.h that an ordinary exit does not need. */
#include <linux/random.h>
#include <linux/siphash.h>
#include <asm/mshyperv.h>

#include "guest.h"

/* Written before any probe is registered. */
static siphash_key_t vm_key __read_mostly;
bool kvmpt_vmread_works __read_mostly = true;

void __init kvmpt_guest_init(void)
{
	get_random_bytes(&vm_key, sizeof(vm_key));
#if IS_ENABLED(CONFIG_HYPERV)
	/* KVM then keeps the VMCS in memory of its own. */
	kvmpt_vmread_works = !(ms_hyperv.hints & HV_X64_ENLIGHTENED_VMCS_RECOMMENDED);
#endif
}

u32 kvmpt_vm_token(struct kvm *kvm)
{
	return has_inode(kvm) ? inode_of(kvm) : siphash_1u64((unsigned long)kvm, &vm_key);
}

static int vmx_state(struct kvm_vcpu *vcpu, struct kvmpt_detail *cpu, struct kvmpt_detail *memory)
{
	u32 reason = exit_reason(vcpu, true);

	if (reason == KVMPT_REASON_UNKNOWN)
		return 0;
	/* GUEST_CR3 can be a shadow root. This is how KVM itself reads the guest's value. */
	if (!test_bit(VCPU_REG_CR3, (unsigned long *)&vcpu->arch.regs_avail))
		static_call(kvm_x86_cache_reg)(vcpu, VCPU_REG_CR3);
	cpu->registers.cr3 = vcpu->arch.cr3;
	cpu->registers.rip = read_vmcs(GUEST_RIP, 0);
	cpu->registers.qualification = read_vmcs(EXIT_QUALIFICATION, 0);
	cpu->cpl = VMX_AR_DPL(read_vmcs(GUEST_SS_AR_BYTES, 0));

	if ((u16)reason != EXIT_REASON_EPT_VIOLATION && (u16)reason != EXIT_REASON_EPT_MISCONFIG)
		return 1;
	memory->fault.gpa = read_vmcs(GUEST_PHYSICAL_ADDRESS, 0);
	memory->fault.has_gva = (u16)reason == EXIT_REASON_EPT_VIOLATION &&
				(cpu->registers.qualification & EPT_VIOLATION_GVA_IS_VALID);
	if (memory->fault.has_gva)
		memory->fault.gva = read_vmcs(GUEST_LINEAR_ADDRESS, 0);
	return 2;
}

static int svm_state(struct kvm_vcpu *vcpu, struct kvmpt_detail *cpu, struct kvmpt_detail *memory)
{
	struct vmcb *vmcb = current_vmcb(vcpu);

	if (!vmcb)
		return 0;
	/* With nested paging, KVM's copy of CR3 is still stale here. */
	cpu->registers.cr3 = kvmpt_misc_ctl(vmcb) & SVM_MISC_ENABLE_NP ?
			     vmcb->save.cr3 : vcpu->arch.cr3;
	cpu->registers.rip = vmcb->save.rip;
	cpu->registers.qualification = vmcb->control.exit_info_1;
	cpu->cpl = vmcb->save.cpl;

	if ((u32)vmcb->control.exit_code != SVM_EXIT_NPF)
		return 1;
	memory->fault.gpa = vmcb->control.exit_info_2;
	return 2;
}

/* Returns how many of @details describe the exit. */
int kvmpt_guest_state(struct kvm_vcpu *vcpu, bool vmx, struct kvmpt_detail details[2])
{
	if (vcpu->arch.guest_state_protected)
		return 0;
	memset(details, 0, 2 * sizeof(*details));
	details[0].type = KVMPT_GUEST_REGISTERS;
	details[1].type = KVMPT_GUEST_FAULT;
	return (vmx ? vmx_state : svm_state)(vcpu, &details[0], &details[1]);
}
