// SPDX-License-Identifier: GPL-2.0
/* Finds the tracepoints, makes sure that the probes fit them, and attaches the probes. */
#include <linux/module.h>
#include <linux/tracepoint.h>
#include <kvmpt_tracepoints.h>

#include "probes.h"
#include "declared.h"

/* Older kernels pass kvm_entry the vCPU alone, which is all that its probe reads. */
typedef void older_kvm_entry(void *data, struct kvm_vcpu *vcpu);

#define CHECK_DECLARATION(name, arguments)						\
	static_assert(__same_type(declared_##name, kvmpt_on_##name) ||			\
		      (__same_type(declared_##name, older_kvm_entry) &&			\
		       __same_type(kvmpt_on_##name, kvmpt_on_kvm_entry)),		\
		      "kvmpt: the prototype of the " #name " tracepoint has changed");
KVMPT_TRACEPOINTS(CHECK_DECLARATION)

#define PROBE(group, name, arguments) \
	{ #name, arguments, kvmpt_on_##name, group, is_declared_##name },
#define RESUME_PROBE(name, arguments)	PROBE(KVMPT_RESUME_PROBES, name, arguments)
#define PAUSE_PROBE(name, arguments)	PROBE(KVMPT_PAUSE_PROBES, name, arguments)
#define RECORD_PROBE(name, arguments)	PROBE(KVMPT_RECORD_PROBES, name, arguments)

/* @tracepoint is written once, at load. We import from KVM's module, so it cannot go away. */
static struct probe {
	const char *name, *arguments;
	void *function;
	enum kvmpt_probe_group group;
	bool was_checked_by_compiler;
	struct tracepoint *tracepoint;
} probes[] = {
	KVMPT_RESUME_TRACEPOINTS(RESUME_PROBE)
	KVMPT_PAUSE_TRACEPOINTS(PAUSE_PROBE)
	KVMPT_RECORD_TRACEPOINTS(RECORD_PROBE)
};

#define for_each_probe(probe)	for (probe = probes; probe < probes + ARRAY_SIZE(probes); probe++)

static void __init match_tracepoint(struct tracepoint *tracepoint, void *unused)
{
	struct probe *probe;

	for_each_probe(probe) {
		if (!strcmp(probe->name, tracepoint->name))
			probe->tracepoint = tracepoint;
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

/* Packages of headers lack KVM's own prototypes, so the compiler seldom checks them all. */
static bool __init fits(const struct probe *probe, const struct kvmpt_types *types)
{
	char found[128];

	if (!probe->tracepoint) {
		pr_err("kvmpt: this kernel has no %s tracepoint\n", probe->name);
		return false;
	}
	if (types && kvmpt_arguments_of(types, probe->name, found, sizeof(found))) {
		if (strstr(probe->arguments, found))
			return true;
		pr_err("kvmpt: the %s tracepoint takes %s, and its probe %s\n", probe->name, found,
		       probe->arguments);
		return false;
	}
	if (probe->was_checked_by_compiler ||
	    LINUX_VERSION_CODE <= KERNEL_VERSION(KVMPT_NEWEST_MAJOR, KVMPT_NEWEST_MINOR, 255))
		return true;
	pr_err("kvmpt: no BTF or source says what the %s tracepoint of this newer kernel takes\n",
	       probe->name);
	return false;
}

int __init kvmpt_find_tracepoints(void)
{
	struct notifier_block notifier = { .notifier_call = match_module };
	struct kvmpt_types *types;
	struct probe *probe;
	int err;

	for_each_kernel_tracepoint(match_tracepoint, NULL);
	/* Registering replays the modules that are loaded. */
	err = register_tracepoint_module_notifier(&notifier);
	if (err)
		return err;
	unregister_tracepoint_module_notifier(&notifier);

	types = kvmpt_types_read();
	for_each_probe(probe) {
		if (!fits(probe, types))
			err = -EOPNOTSUPP;
	}
	kvmpt_types_free(types);
	return err;
}

static bool is_wanted(const struct probe *probe, enum kvmpt_probe_group group)
{
	bool traces_exit_late = !boot_cpu_has(X86_FEATURE_VMX) &&
		LINUX_VERSION_CODE < KERNEL_VERSION(KVMPT_PROMPT_EXIT_MAJOR, KVMPT_PROMPT_EXIT_MINOR, 0);

	return probe->group == group &&
	       (traces_exit_late || probe->function != kvmpt_on_softirq_entry);
}

static void detach_before(struct probe *probe, enum kvmpt_probe_group group)
{
	while (probe-- > probes) {
		if (is_wanted(probe, group))
			tracepoint_probe_unregister(probe->tracepoint, probe->function, NULL);
	}
	tracepoint_synchronize_unregister();
}

int kvmpt_attach(enum kvmpt_probe_group group)
{
	struct probe *probe;
	int err;

	for_each_probe(probe) {
		if (!is_wanted(probe, group))
			continue;
		err = tracepoint_probe_register(probe->tracepoint, probe->function, NULL);
		if (err) {
			detach_before(probe, group);
			return err;
		}
	}
	return 0;
}

void kvmpt_detach(enum kvmpt_probe_group group)
{
	detach_before(probes + ARRAY_SIZE(probes), group);
}
