// SPDX-License-Identifier: GPL-2.0
#include <linux/module.h>

#include "guest.h"
#include "internal.h"
#include "probes.h"
#include "pt_lookup.h"
#include "restart.h"

static int __init kvmpt_init(void)
{
	int err;

	kvmpt_guest_init();
	err = kvmpt_pt_lookup_init();
	if (err)
		return err;
	err = kvmpt_find_tracepoints();
	if (err)
		return err;
	err = kvmpt_restart_init();
	if (err)
		return err;
	err = kvmpt_start_pausing();
	if (err)
		goto exit_restart;
	/* Last, so that whoever finds the family can rely on the pause. */
	err = kvmpt_netlink_init();
	if (err)
		goto stop_pausing;
	return 0;

stop_pausing:
	kvmpt_stop_pausing();
exit_restart:
	kvmpt_restart_exit();
	return err;
}
module_init(kvmpt_init);

static void __exit kvmpt_exit(void)
{
	kvmpt_netlink_exit();
	kvmpt_stop_pausing();
	kvmpt_restart_exit();
}
module_exit(kvmpt_exit);

MODULE_DESCRIPTION("Keeps KVM guests out of host Intel PT traces, and reports VM exits");
MODULE_VERSION(KVMPT_RELEASE);
MODULE_LICENSE("GPL");
