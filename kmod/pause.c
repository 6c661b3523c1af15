// SPDX-License-Identifier: GPL-2.0
/*
 * Pauses and resumes an exclude_guest PT event. TraceEn is never written here: a PMI can arrive
 * after it is cleared, and the driver would set it again. docs/safety.md has the whole argument.
 */
#include <linux/irq_work.h>
#include <linux/perf_event.h>

#include "pause.h"
#include "pt_lookup.h"
#include "restart.h"

DEFINE_PER_CPU(u64, kvmpt_paused_id);

/* Written by their own CPU with IRQs off, never from NMI. Any CPU may read @unpaused. */
static DEFINE_PER_CPU(bool, by_aux_pause);
static DEFINE_PER_CPU(u64, unpaused);

/* Claiming an idle irq_work makes irq_work_queue() take it for queued already. */
static bool hold_wakeup(struct perf_event *event)
{
	atomic_t *flags = &event->pending_irq.node.a_flags;
	int idle = atomic_read(flags) & ~IRQ_WORK_CLAIMED;

	return atomic_try_cmpxchg(flags, &idle, idle | IRQ_WORK_CLAIMED);
}

static void unhold_wakeup(struct perf_event *event)
{
	atomic_andnot(IRQ_WORK_CLAIMED, &event->pending_irq.node.a_flags);
}

static void send_held_wakeup(struct perf_event *event)
{
	if (READ_ONCE(event->pending_wakeup) || READ_ONCE(event->pending_disable))
		irq_work_queue(&event->pending_irq);
}

/*
 * Stopping can cross a watermark, and the self-IPI that wakes the reader would end the guest's run
 * before it began. With a small watermark the guest would never advance, so the wake-up is left
 * for the resume to send. An inherited event also wakes through its parent.
 */
static noinline void stop_quietly(struct perf_event *event)
{
	bool held_parent = event->parent && hold_wakeup(event->parent);
	bool held = hold_wakeup(event);

	event->pmu->stop(event, PERF_EF_UPDATE);
	if (held)
		unhold_wakeup(event);
	if (held_parent)
		unhold_wakeup(event->parent);
}

static __always_inline void note_pause(struct perf_event *event, bool aux_pause, bool was_running)
{
	__this_cpu_write(by_aux_pause, aux_pause);
	if (was_running)
		__this_cpu_write(kvmpt_paused_id, event->id);
}

/*
 * Both ways act even on an event that looks stopped: a PMI that finds the buffer full in the
 * middle of a start leaves it so, with TraceEn set.
 */
static __always_inline void pause(struct perf_event *event, bool aux_pause)
{
	if (likely(aux_pause)) {
		note_pause(event, true, !kvmpt_aux_paused(event));
		kvmpt_set_aux_paused(event, 1);
		event->pmu->stop(event, PERF_EF_PAUSE);
	} else {
		note_pause(event, false, !(event->hw.state & PERF_HES_STOPPED));
		stop_quietly(event);
	}
}

static noinline void pause_group(struct perf_event *leader)
{
	bool sampled = false, steered = false, aux_pause;
	struct perf_event *sibling;

	for_each_sibling_event(sibling, leader) {
		sampled |= sibling->attr.aux_sample_size != 0;
		steered |= kvmpt_steers_aux(sibling);
	}

	/* Siblings that steer the event share aux_paused, and could clear it from an NMI. */
	aux_pause = kvmpt_has_aux_pause(leader->pmu) && !steered;
	/* Most drivers warn of a sample of a stopped event, or of starting it again. */
	if (sampled && !aux_pause)
		this_cpu_inc(unpaused);
	else
		pause(leader, aux_pause);
}

void kvmpt_pause(void)
{
	struct perf_event *event;

	/* If the last entry had no exit, the event may have changed since. */
	kvmpt_resume();
	event = kvmpt_active_pt();
	if (!event || !event->attr.exclude_guest)
		return;
	if (unlikely(event->nr_siblings))
		pause_group(event);
	else
		pause(event, kvmpt_has_aux_pause(event->pmu));
}

static void resume(u64 id)
{
	struct perf_event *active = kvmpt_active_pt();
	struct perf_event *event = likely(active && active->id == id) ? active : kvmpt_pt_by_id(id);

	__this_cpu_write(kvmpt_paused_id, 0);
	if (!event)
		return;

	if (PERF_EF_PAUSE && __this_cpu_read(by_aux_pause)) {
		/* Also if the event was scheduled out meanwhile: the flag would outlast that. */
		kvmpt_set_aux_paused(event, 0);
		if (event == active)
			event->pmu->start(event, PERF_EF_RESUME);
		return;
	}
	if (event == active && (event->hw.state & PERF_HES_STOPPED))
		kvmpt_restart(event);
	send_held_wakeup(event);
	if (event->parent)
		send_held_wakeup(event->parent);
}

void kvmpt_resume_paused(void)
{
	unsigned long flags;
	u64 id;

	local_irq_save(flags);
	/* An IPI may have come first. */
	id = __this_cpu_read(kvmpt_paused_id);
	if (id)
		resume(id);
	local_irq_restore(flags);
}

/* Runs with IRQs off. @owner is only compared. */
void kvmpt_flush(void *owner)
{
	struct perf_event *event = kvmpt_active_pt();

	if (!event || !event->attr.exclude_guest || (event->hw.state & PERF_HES_STOPPED))
		return;
	/* A sibling could sample the event while it is stopped. */
	if (READ_ONCE((event->parent ?: event)->owner) != owner || event->nr_siblings)
		return;
	event->pmu->stop(event, PERF_EF_UPDATE);
	kvmpt_restart(event);
}

u64 kvmpt_unpaused_entries(void)
{
	unsigned int cpu;
	u64 sum = 0;

	for_each_possible_cpu(cpu)
		sum += READ_ONCE(per_cpu(unpaused, cpu));
	return sum;
}
