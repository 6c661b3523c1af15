// SPDX-License-Identifier: GPL-2.0
/* For tests: while it is loaded, perf's x86 core takes LBR to be in use, by its own bookkeeping. */
#include <linux/module.h>

enum { EXCLUSIVE_LBR };

static unsigned long add, del;
module_param(add, ulong, 0);
MODULE_PARM_DESC(add, "address of x86_add_exclusive");
module_param(del, ulong, 0);
MODULE_PARM_DESC(del, "address of x86_del_exclusive");

static int __init lbr_user_init(void)
{
	return add && del ? ((int (*)(unsigned int))add)(EXCLUSIVE_LBR) : -EINVAL;
}
module_init(lbr_user_init);

static void __exit lbr_user_exit(void)
{
	((void (*)(unsigned int))del)(EXCLUSIVE_LBR);
}
module_exit(lbr_user_exit);

MODULE_DESCRIPTION("Holds LBR against Intel PT, for kvmpt's tests");
MODULE_LICENSE("GPL");
