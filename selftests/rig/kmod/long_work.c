// SPDX-License-Identifier: GPL-2.0
/* For tests: writing the parameter queues a work that takes that long, and reading it flushes that. */
#include <linux/delay.h>
#include <linux/module.h>
#include <linux/workqueue.h>

/* Written by the parameter's setter, and read by the work that it queues. */
static unsigned int milliseconds;

static noinline void slow_firmware_reset(struct work_struct *work)
{
	msleep(milliseconds);
	/* A tail call would leave this function off the stack. */
	barrier();
}

static DECLARE_WORK(work, slow_firmware_reset);

static int queue(const char *text, const struct kernel_param *parameter)
{
	int err = param_set_uint(text, parameter);

	if (!err)
		schedule_work(&work);
	return err;
}

static int flush(char *text, const struct kernel_param *parameter)
{
	flush_work(&work);
	return param_get_uint(text, parameter);
}
module_param_call(milliseconds, queue, flush, &milliseconds, 0600);

static void __exit long_work_exit(void)
{
	flush_work(&work);
}
module_exit(long_work_exit);

MODULE_DESCRIPTION("A slow work on a workqueue, for kvmpt's tests");
MODULE_LICENSE("GPL");
