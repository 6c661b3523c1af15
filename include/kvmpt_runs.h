/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Adds up a run of quick exits, from which the recorder tells whether it is a storm. The probes use
 * this for the exits that they count, and the recorder for the others.
 */
#ifndef KVMPT_RUNS_H
#define KVMPT_RUNS_H

#include <kvmpt_area.h>

/* One exit, as a run sees it. Waits for a CPU are on neither side: sharing one is no storm. */
struct kvmpt_bout {
	__u64 begin, end;
	__u64 host;	/* in KVM, in the VMM, or blocked */
	__u64 guest;	/* its run before the exit, and its halts */
	__u32 reason;
};

static __always_inline void kvmpt_add_parts(struct kvmpt_parts *sum,
					    const struct kvmpt_parts *parts)
{
	sum->vmm += parts->vmm;
	sum->waiting += parts->waiting;
	sum->blocked += parts->blocked;
	sum->halt_poll += parts->halt_poll;
	sum->halt_sleep += parts->halt_sleep;
}

/* Whether the guest has made up for the host's lead with this exit, which is then in no run. */
static __always_inline int kvmpt_ends_run(const struct kvmpt_run *run,
					  const struct kvmpt_bout *bout)
{
	return bout->guest > run->lead + bout->host;
}

static __always_inline void kvmpt_clear_run(struct kvmpt_run *run)
{
	__builtin_memset(run, 0, __builtin_offsetof(struct kvmpt_run, best));
}

/* The lead stops at @most_lead, so that a long storm ends as soon as a short one. */
static __always_inline void kvmpt_extend_run(struct kvmpt_run *run, const struct kvmpt_bout *bout,
					     const struct kvmpt_parts *parts, __u64 most_lead)
{
	__u64 lead = run->lead + bout->host - bout->guest;

	if (bout->guest > bout->host) {
		if (run->lead >= run->best_lead) {
			run->best = run->present;
			run->best_lead = run->lead;
		}
		run->present.long_runs++;
	}
	if (!run->present.exits)
		run->begin = bout->begin;
	if (bout->reason != run->reason) {
		run->other_reasons += bout->host;
		if (2 * run->other_reasons > run->present.host + bout->host - run->reason_since) {
			run->reason = bout->reason;
			run->reason_since = run->present.host;
			run->other_reasons = 0;
		}
	}
	run->lead = lead < most_lead ? lead : most_lead;
	run->present.end = bout->end;
	run->present.host += bout->host;
	run->present.exits++;
	kvmpt_add_parts(&run->present.parts, parts);
}

#endif
