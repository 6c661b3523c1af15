/* SPDX-License-Identifier: GPL-2.0 */
/* The kernel's own helpers for MSRs change their names from release to release. */
#ifndef RIG_MSR_H
#define RIG_MSR_H

#include <asm/msr-index.h>

static __always_inline u64 rig_read_msr(u32 msr)
{
	u32 low, high;

	asm volatile("rdmsr" : "=a" (low), "=d" (high) : "c" (msr));
	return (u64)high << 32 | low;
}

static __always_inline void rig_write_msr(u32 msr, u64 value)
{
	asm volatile("wrmsr" : : "c" (msr), "a" ((u32)value), "d" ((u32)(value >> 32)) : "memory");
}

#endif
