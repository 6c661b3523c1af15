/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Splits the time of an ordinary exit in its thread's log. The recorder's OpenExit does so for any
 * exit, and a property test holds the two to the same answers.
 */
#ifndef KVMPT_SPLIT_H
#define KVMPT_SPLIT_H

#include <kvmpt_area.h>

#define KVMPT_LONGEST_HALT	0xffffffffU	/* stands for any longer one too */

/*
 * Whether this step, right after an entry, shows that the thread has left its guest. On AMD,
 * Linux 6.1 can preempt it before it traces the exit.
 */
static __always_inline int kvmpt_begins_exit(const struct kvmpt_step *step)
{
	return step->type == KVMPT_EXIT || step->type == KVMPT_SWITCH_OUT;
}

/* It goes from the entry back to the exit, since only a halt's end tells when that began. */
struct kvmpt_walk {
	struct kvmpt_parts parts;
	__u64 reached, later_type;	/* the time and the type of the last step taken */
	__u64 halt_begin;	/* of the halt that the walk is in; else after @reached */
	__u64 halt_end;		/* 0 from the halt's end back to its last sleep */
	__u64 preempted;	/* in halts too */
	__u64 in_vmm, is_unusual;
	__u64 exits, reason;
};

/* Moves the halted part of the stretch from @begin into @idle, and returns the rest. */
static __always_inline __u64 kvmpt_less_halt(struct kvmpt_walk *walk, __u64 begin, __u64 *idle)
{
	__u64 from = begin > walk->halt_begin ? begin : walk->halt_begin;
	__u64 to = walk->reached < walk->halt_end ? walk->reached : walk->halt_end;
	__u64 halted = to > from ? to - from : 0;

	*idle += halted;
	return walk->reached - begin - halted;
}

/* Takes the stretch that @step begins. */
static __always_inline void kvmpt_walk_back(struct kvmpt_walk *walk, const struct kvmpt_step *step,
					    const struct kvmpt_settings *settings)
{
	struct kvmpt_parts *parts = &walk->parts;
	__u64 begin = step->time < walk->reached ? step->time : walk->reached;

	if (step->type == KVMPT_SWITCH_IN && walk->later_type == KVMPT_HALT_END &&
	    begin > walk->halt_begin)
		walk->halt_end = 0;
	if (step->type == KVMPT_SWITCH_OUT && step->value == KVMPT_HALT_SLEEP) {
		walk->is_unusual |= walk->halt_begin == ~0ULL;
		if (!walk->halt_end)
			walk->halt_end = walk->reached;
		/* KVM measures by a clock that drifts from ours. */
		if (walk->halt_begin > begin)
			walk->halt_begin = begin;
	} else if (step->type != KVMPT_SWITCH_IN && step->type != KVMPT_WAKE) {
		/* Nothing says when a halt that was preempted, and then did not sleep, was over. */
		walk->is_unusual |= !walk->halt_end;
	}

	if (step->flags & KVMPT_F_PREEMPTED) {
		walk->preempted += walk->reached - begin;
		/* The reader may have caught it as a stall, and must hear if it was only a halt. */
		walk->is_unusual |= walk->preempted > settings->longest_quick;
	}

	if (step->type == KVMPT_WAKE || (step->flags & KVMPT_F_PREEMPTED))
		parts->waiting += kvmpt_less_halt(walk, begin, &parts->halt_sleep);
	else if (step->type == KVMPT_SWITCH_OUT)
		parts->blocked += kvmpt_less_halt(walk, begin, &parts->halt_sleep);
	else if (walk->in_vmm)
		parts->vmm += walk->reached - begin;
	else
		kvmpt_less_halt(walk, begin, &parts->halt_poll);
	walk->reached = begin;
	walk->later_type = step->type;

	if (step->type == KVMPT_HALT_END) {
		__u64 length = ((__u64)step->value << KVMPT_CLOCK_SHIFT) / settings->mult;

		walk->halt_begin = step->value == KVMPT_LONGEST_HALT || length > begin ?
				   0 : begin - length;
		walk->halt_end = begin;
	} else if (step->type == KVMPT_FROM_VMM) {
		walk->is_unusual |= walk->in_vmm;
		walk->in_vmm = 1;
		walk->halt_begin = ~0ULL;
	} else if (step->type == KVMPT_TO_VMM) {
		walk->is_unusual |= !walk->in_vmm;
		walk->in_vmm = 0;
	} else if (step->type == KVMPT_EXIT) {
		walk->exits++;
		walk->reason = step->value;
		walk->halt_begin = ~0ULL;
	}
}

#endif
