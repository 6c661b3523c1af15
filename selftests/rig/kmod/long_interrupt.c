// SPDX-License-Identifier: GPL-2.0
/* For tests: writing the parameter raises an interrupt that takes that long. */
#include <linux/irq_work.h>
#include <linux/ktime.h>
#include <linux/module.h>

/* Written by the parameter's setter, and read by the interrupt that it raises. */
static unsigned int milliseconds;

static noinline void slow_nic_interrupt(struct irq_work *work)
{
	u64 end = ktime_get_ns() + milliseconds * NSEC_PER_MSEC;
	int i;

	while (ktime_get_ns() < end) {
		for (i = 0; i < 100; i++)
			asm volatile(".rept 64; rdtsc; .endr" : : : "rax", "rdx");
	}
}

static struct irq_work work = IRQ_WORK_INIT_HARD(slow_nic_interrupt);

static int raise(const char *text, const struct kernel_param *parameter)
{
	int err = param_set_uint(text, parameter);

	if (!err) {
		irq_work_queue(&work);
		irq_work_sync(&work);
	}
	return err;
}
module_param_call(milliseconds, raise, param_get_uint, &milliseconds, 0600);

static void __exit long_interrupt_exit(void)
{
}
module_exit(long_interrupt_exit);

MODULE_DESCRIPTION("A slow interrupt handler, for kvmpt's tests");
MODULE_LICENSE("GPL");
