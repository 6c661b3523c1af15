/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The memory that the probes share with one reader, be they the module's or the BPF programs.
 * It is no part of the netlink protocol: a change raises KVMPT_AREA_VERSION, and OPEN refuses a
 * program that has another. The module maps it only for a reader that counts.
 *
 * The reader can write all of it, so the probes mask each index that they find here.
 * Times are ticks of the records' clock.
 */
#ifndef KVMPT_AREA_H
#define KVMPT_AREA_H

#include <kvmpt.h>

#define KVMPT_AREA_VERSION	1

#define KVMPT_MAX_TIDS		(4U << 20)
#define KVMPT_MAX_CPUS		8192U
#define KVMPT_MAX_TABLE		(1U << 16)	/* of threads, and of rows */
#define KVMPT_SWITCHES		4096U		/* of each CPU */
#define KVMPT_MAX_ROW_SIZE	4096U
#define KVMPT_CLOCK_SHIFT	28
#define KVMPT_LOG_STEPS		64U
#define KVMPT_REASON_SLOTS	256U
#define KVMPT_ENDED_RUNS	8U		/* of each thread; one may be half written */

/* Fixed when the reader is opened. Each count is a power of two. */
struct kvmpt_settings {
	__u32 version, options, ring_slots;
	/* The rest is for a reader that has quick exits counted, and else 0. */
	__u32 threads, rows;
	__u32 row_size;			/* in bytes */
	__u64 mult;			/* nanoseconds = ticks * mult >> KVMPT_CLOCK_SHIFT */
	__u64 crossing;			/* entering and leaving a guest takes about this long */
	__u64 longest_quick;		/* the longest latency that is only counted */
	__u64 shortest_storm;
	__u64 page_patience;		/* all is sent to userspace for so long after a missing page */
};

/*
 * What only a counting reader gets. In its records, the upper half of the value is the CPU, and
 * the length of a halt stops at the most that the lower half holds.
 */
enum kvmpt_step_type {
	KVMPT_FILLER = 0,	/* only in a log */
	KVMPT_LEFT = 14,	/* the thread came to a CPU that is left out */
	KVMPT_SWITCH_OUT = 16,	/* value: KVMPT_HALT_SLEEP, KVMPT_PAGE_WAIT or 0 */
	KVMPT_SWITCH_IN,
	KVMPT_THREAD_END,
};

#define KVMPT_F_COUNTED		(1U << 4)	/* of a counted exit; shows what led to the next */
#define KVMPT_F_TALLIED		(1U << 5)	/* on an entry: its exit is in the thread's run */
#define KVMPT_F_THEN_QUIET	(1U << 6)	/* on an entry: later exits may be only counted */
#define KVMPT_F_PREEMPTED	(1U << 7)	/* on a switch out */

#define KVMPT_STAYS_LOUD	(1U << 16)	/* in a thread's vcpu */

/* A record, less what its thread implies. */
struct kvmpt_step {
	__u64 time;
	__u32 value;
	__u16 cpu;
	__u8 type, flags;
};

/* The parts of an exit's time that are not KVM's own. */
struct kvmpt_parts {
	__u64 vmm, waiting, blocked, halt_poll, halt_sleep;
};

/* One thread's quick exits of one reason, since the reader gave it this row. */
struct kvmpt_row {
	__u32 reason, unused;		/* written by the reader */
	__u64 sum;			/* of latencies */
	__u64 max;			/* the reader resets it */
	struct kvmpt_parts parts;
	/* Counts of 32 bits follow, one for each kvmpt_bucket_of() nanoseconds. */
};

struct kvmpt_tally {
	__u64 end, host, exits, long_runs;
	struct kvmpt_parts parts;
};

/* Exits in a row that have left their guest less time than they took. kvmpt_runs.h keeps it. */
struct kvmpt_run {
	struct kvmpt_tally present;
	__u64 begin, lead;
	/* The leading reason, the host's time when it took the lead, and the others' since. */
	__u64 reason, reason_since, other_reasons;
	/* As the run stood when the lead last fell from its highest. */
	__u64 best_lead;
	struct kvmpt_tally best;
};

/* Written by the probes that run in this thread or switch to it, unless a comment says else. */
struct kvmpt_thread {
	/* Positions in @log. @limit is 0 while the thread's records go to the rings instead. */
	__u64 head, limit;
	__u64 exit;			/* the one after the last entry */
	__u64 entered_at;
	__u64 counted;			/* exits, in all rows */
	__u64 ended_runs;		/* how many were written to @ended */
	/* Written by the reader. Under any other vCPU, or with KVMPT_STAYS_LOUD, it stays loud. */
	__u32 vm, vcpu;
	/* The last wake-up. Written by the waker, who holds the thread's pi_lock. */
	__u64 woken_at, waker;

	struct kvmpt_run run;
	/* A ring of those that may be storms. Several can end while the reader saves a catch. */
	struct kvmpt_run ended[KVMPT_ENDED_RUNS];
	__u64 unsent;			/* the first of the log that no ring has had */
	__u64 loud_until, is_away;
	/* Written by the reader. Row 0 is of no reason. */
	__u16 rows[KVMPT_REASON_SLOTS];
	__u64 padding[92];		/* to a power of two, so that an offset can be masked */
	struct kvmpt_step log[KVMPT_LOG_STEPS];
};

struct kvmpt_switch {
	__u64 time;
	__u32 tid, pid, previous_tid, previous_pid;
	__u32 was_preempted, unused;
};

struct kvmpt_cpu {
	/* Written by this CPU's probes. */
	__u64 head, dropped, dropped_exits, switches;
	/* The BPF programs' own: for the ring, and for their short cuts. */
	__u64 reserved, writers, flagged_drops;
	__u64 thread_offset, vcpu, reason_address, is_nested, halts_in_vmm;
	/* Written by the reader. */
	__u64 tail, is_left_out, more_unused[2];
};

/* A probe makes a vCPU's thread HEARD at first sight, and UNKNOWN at its end. The reader does the rest. */
enum kvmpt_mark { KVMPT_UNKNOWN, KVMPT_HEARD, KVMPT_IGNORED, KVMPT_FIRST_THREAD };

struct kvmpt_area {
	__u16 marks[KVMPT_MAX_TIDS];	/* by tid: a kvmpt_mark, or an index of a thread */
	struct kvmpt_cpu cpus[KVMPT_MAX_CPUS];
	/* The threads follow, then the rows, then each CPU's context switches. */
};

/* SVM's reasons from 0x400 take the slots of reads of CR12 to CR15, which do not exist. */
static __always_inline __u32 kvmpt_reason_slot(__u32 reason)
{
	return (reason + 3 * (reason >> 8)) % KVMPT_REASON_SLOTS;
}

static __always_inline __u64 kvmpt_thread_offset(__u64 index)
{
	return sizeof(struct kvmpt_area) + index * sizeof(struct kvmpt_thread);
}

static __always_inline __u64 kvmpt_row_offset(const struct kvmpt_settings *settings, __u64 index)
{
	return kvmpt_thread_offset(settings->threads) + index * settings->row_size;
}

static __always_inline __u64 kvmpt_switch_offset(const struct kvmpt_settings *settings, __u64 cpu,
					       __u64 position)
{
	return kvmpt_row_offset(settings, settings->rows) +
	       (cpu * KVMPT_SWITCHES + position % KVMPT_SWITCHES) * sizeof(struct kvmpt_switch);
}

/* In whole pages. The module maps each CPU's ring after it. */
static __always_inline __u64 kvmpt_area_size(const struct kvmpt_settings *settings, __u64 cpus)
{
	return (kvmpt_switch_offset(settings, settings->threads ? cpus : 0, 0) + 4095) & ~4095ULL;
}

#endif
