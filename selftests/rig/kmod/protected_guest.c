// SPDX-License-Identifier: GPL-2.0
/* For tests: while kvmpt's exit probe runs, every guest looks like an SEV-ES one. */
#include <linux/kvm_host.h>
#include <linux/module.h>
#include <linux/tracepoint.h>

extern struct tracepoint __tracepoint_kvm_exit;

static void set_protected(void *on, struct kvm_vcpu *vcpu)
{
	vcpu->arch.guest_state_protected = on;
}

static int __init protected_init(void)
{
	return tracepoint_probe_register_prio(&__tracepoint_kvm_exit, set_protected, NULL, 0) ?:
	       tracepoint_probe_register_prio(&__tracepoint_kvm_exit, set_protected, THIS_MODULE,
					      100);
}
module_init(protected_init);

static void __exit protected_exit(void)
{
	tracepoint_probe_unregister(&__tracepoint_kvm_exit, set_protected, THIS_MODULE);
	tracepoint_synchronize_unregister();
	tracepoint_probe_unregister(&__tracepoint_kvm_exit, set_protected, NULL);
	tracepoint_synchronize_unregister();
}
module_exit(protected_exit);

MODULE_DESCRIPTION("Marks guest state as protected, for kvmpt's tests");
MODULE_LICENSE("GPL");
