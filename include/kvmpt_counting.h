/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Keeps quick exits in the kernel. The module, the BPF programs and the unit tests all compile this.
 *
 * A thread is quiet or loud. A quiet one writes its steps into its own log, and each entry counts
 * the exit that it ends. An exit that is slow, long or unusual is sent to userspace: the log goes
 * to a ring, and the thread is loud, sending each record there, until an entry. So is a thread
 * that has no counter slot yet. Each exit is thus counted here or sent, and never both.
 *
 * x86 keeps stores in order, so the reader needs no more than the compiler's barrier.
 *
 * Call all of this with preemption off. Whoever includes it defines struct kvmpt_reader,
 * READ_ONCE(), barrier(), KVMPT_SLOW_PATH for functions that need not be inline, and these:
 *
 *   area_of(reader), settings_of(reader), row_at(reader, index)
 *   has_bucket(reader, bucket)	true, unless a verifier cannot see that from the settings
 *   walk_of(reader)		room for a struct kvmpt_walk, which is used with IRQs off
 *   walk_back(reader, walk, step)	calls kvmpt_walk_back()
 *   send_record(reader, record)	into this CPU's ring; false if it was counted as dropped
 *   hold_ring(reader), release_ring(reader)	the reader sees all that is sent between, or none
 *   highest_bit(value)
 */
#ifndef KVMPT_COUNTING_H
#define KVMPT_COUNTING_H

#include <kvmpt_runs.h>
#include <kvmpt_split.h>

/* An exit with more is sent to userspace. The rest of the log has the exits before it. */
#define KVMPT_MOST_STEPS	32U
/* The exit itself, the return to the VMM, and the next KVM_RUN. */
#define KVMPT_USUAL_STEPS	3U
#define KVMPT_EXIT_HLT		5	/* KVM_EXIT_HLT */

/* 32 buckets for each power of two, as in the recorder's Histogram. */
static __always_inline __u64 kvmpt_bucket_of(__u64 nanoseconds)
{
	__u64 shift = highest_bit(nanoseconds | 63) - 5;

	return shift * 32 + (nanoseconds >> shift);
}

/* A row must have room for this many. */
static __always_inline __u64 kvmpt_buckets_needed(const struct kvmpt_settings *settings)
{
	return kvmpt_bucket_of(settings->longest_quick * settings->mult >> KVMPT_CLOCK_SHIFT) + 1;
}

static __always_inline __u16 *kvmpt_mark_of(struct kvmpt_reader *reader, __u32 tid)
{
	return &area_of(reader)->marks[tid % KVMPT_MAX_TIDS];
}

static __always_inline struct kvmpt_cpu *kvmpt_cpu_of(struct kvmpt_reader *reader, __u32 cpu)
{
	return &area_of(reader)->cpus[cpu % KVMPT_MAX_CPUS];
}

/* A mark below KVMPT_FIRST_THREAD gives one that is always loud. */
static __always_inline struct kvmpt_thread *kvmpt_thread_at(struct kvmpt_reader *reader, __u32 mark)
{
	__u64 offset = kvmpt_thread_offset(mark & (settings_of(reader)->threads - 1));

	/* Or clang 14 adds to it with an OR, whose bounds 6.1's verifier does not follow. */
	asm("" : "+r" (offset));
	return (struct kvmpt_thread *)((char *)area_of(reader) + offset);
}

static __always_inline struct kvmpt_thread *kvmpt_thread_of(struct kvmpt_reader *reader, __u32 tid)
{
	return kvmpt_thread_at(reader, READ_ONCE(*kvmpt_mark_of(reader, tid)));
}

static __always_inline struct kvmpt_step *kvmpt_step_at(struct kvmpt_thread *thread, __u64 position)
{
	return &thread->log[position % KVMPT_LOG_STEPS];
}

static __always_inline int kvmpt_has_room(const struct kvmpt_thread *thread)
{
	return thread->head < thread->limit;
}

static __always_inline void kvmpt_log(struct kvmpt_thread *thread, struct kvmpt_step step)
{
	__u64 head = thread->head;

	*kvmpt_step_at(thread, head) = step;
	barrier();
	thread->head = head + 1;
}

/* Fillers see to it that the log does not wrap within the next exit's usual steps, which it returns. */
static __always_inline struct kvmpt_step *kvmpt_log_entry(struct kvmpt_thread *thread,
							  struct kvmpt_step entry)
{
	__u64 head = READ_ONCE(thread->head), index = head % KVMPT_LOG_STEPS;

	if (__builtin_expect(index >= KVMPT_LOG_STEPS - KVMPT_USUAL_STEPS, 0)) {
		for (; index < KVMPT_LOG_STEPS; index++, head++)
			thread->log[index].type = KVMPT_FILLER;
		index = 0;
	}
	thread->log[index] = entry;
	thread->entered_at = entry.time;
	barrier();
	thread->head = head + 1;
	thread->exit = head + 1;
	thread->limit = head + 1 + KVMPT_MOST_STEPS;
	return &thread->log[index + 1];
}

static __always_inline void kvmpt_end_run(struct kvmpt_reader *reader, struct kvmpt_thread *thread)
{
	if (!thread->run.present.exits)
		return;
	if (thread->run.present.host > settings_of(reader)->shortest_storm) {
		thread->ended[thread->ended_runs % KVMPT_ENDED_RUNS] = thread->run;
		barrier();
		thread->ended_runs++;
	}
	kvmpt_clear_run(&thread->run);
}

/* The thread's @exit, which an entry at @now ends. */
static __always_inline struct kvmpt_bout
kvmpt_bout_of(struct kvmpt_reader *reader, struct kvmpt_thread *thread,
	      const struct kvmpt_step *exit, __u64 now, const struct kvmpt_parts *parts)
{
	__u64 halted = parts->halt_poll + parts->halt_sleep;
	__u64 began_to_run = thread->entered_at + settings_of(reader)->crossing;
	struct kvmpt_bout bout;

	bout.begin = exit->time;
	bout.end = now;
	bout.host = now - bout.begin - halted - parts->waiting;
	bout.guest = bout.begin - (began_to_run < bout.begin ? began_to_run : bout.begin) + halted;
	bout.reason = exit->value;
	return bout;
}

/* Returns false if the exit is slow, or has no row. */
static __always_inline int
kvmpt_count(struct kvmpt_reader *reader, struct kvmpt_thread *thread, const struct kvmpt_bout *bout,
	    const struct kvmpt_parts *parts)
{
	const struct kvmpt_settings *settings = settings_of(reader);
	__u64 latency = bout->host + parts->waiting;
	__u64 index = READ_ONCE(thread->rows[kvmpt_reason_slot(bout->reason)]);
	struct kvmpt_row *row = row_at(reader, index);
	__u64 bucket;

	if (latency > settings->longest_quick || index >= settings->rows || row->reason != bout->reason)
		return 0;
	bucket = kvmpt_bucket_of(latency * settings->mult >> KVMPT_CLOCK_SHIFT);
	if (!has_bucket(reader, bucket))
		return 0;
	((__u32 *)(row + 1))[bucket]++;
	row->sum += latency;
	if (__builtin_expect(latency > row->max, 0))
		row->max = latency;
	kvmpt_add_parts(&row->parts, parts);
	thread->counted++;
	return 1;
}

static __always_inline void
kvmpt_tally(struct kvmpt_reader *reader, struct kvmpt_thread *thread, const struct kvmpt_bout *bout,
	    const struct kvmpt_parts *parts)
{
	if (kvmpt_ends_run(&thread->run, bout))
		kvmpt_end_run(reader, thread);
	else
		kvmpt_extend_run(&thread->run, bout, parts, settings_of(reader)->shortest_storm / 2);
}

/*
 * A short cut for the entry of a thread that is quiet, and on the vCPU that its counter slot is for.
 * Its @exit is alone in the log, or has TO_VMM and FROM_VMM after it. Returns where the next exit
 * goes, or NULL if the entry needs kvmpt_take().
 */
static __always_inline struct kvmpt_step *
kvmpt_enter_quickly(struct kvmpt_reader *reader, struct kvmpt_thread *thread,
		    const struct kvmpt_step *exit, int is_alone, struct kvmpt_step entry)
{
	const struct kvmpt_parts parts = { is_alone ? 0 : exit[2].time - exit[1].time, 0, 0, 0, 0 };
	const struct kvmpt_bout bout = kvmpt_bout_of(reader, thread, exit, entry.time, &parts);

	if (!kvmpt_count(reader, thread, &bout, &parts))
		return NULL;
	kvmpt_tally(reader, thread, &bout, &parts);
	return kvmpt_log_entry(thread, entry);
}

static __always_inline struct kvmpt_step kvmpt_step_of(const struct kvmpt_record *record)
{
	struct kvmpt_step step = {
		record->time, (__u32)record->value, (__u16)(record->value >> 32), record->type,
		record->flags,
	};

	return step;
}

/* Sends the log from @from on, and makes the thread loud. @cause is a record of that thread. */
static KVMPT_SLOW_PATH void
kvmpt_send_log(struct kvmpt_reader *reader, struct kvmpt_thread *thread,
		const struct kvmpt_record *cause, __u64 from)
{
	struct kvmpt_record record = *cause;
	__u32 i;

	record.vm = thread->vm;
	record.vcpu = thread->vcpu;
	hold_ring(reader);
	for (i = KVMPT_LOG_STEPS; i; i--) {
		__u64 position = thread->head - i;
		const struct kvmpt_step *step = kvmpt_step_at(thread, position);

		if (position < from || position < thread->unsent || position > thread->head ||
		    step->type == KVMPT_FILLER)
			continue;
		record.time = step->time;
		record.value = (__u64)step->cpu << 32 | step->value;
		record.type = step->type;
		record.flags = step->flags | (position + 1 < thread->exit ? KVMPT_F_COUNTED : 0);
		send_record(reader, &record);
	}
	release_ring(reader);
	barrier();
	thread->limit = 0;
}

static __always_inline int kvmpt_may_be_quiet(const struct kvmpt_thread *thread,
					      const struct kvmpt_record *entry)
{
	return thread->vm == entry->vm && thread->vcpu == entry->vcpu &&
	       entry->time >= thread->loud_until;
}

/* Returns whether @walk has the parts of the exit that an entry at @now ends. */
static __always_inline int kvmpt_split(struct kvmpt_reader *reader, struct kvmpt_thread *thread,
				       __u64 now, struct kvmpt_walk *walk)
{
	__u32 i;

	__builtin_memset(walk, 0, sizeof(*walk));
	walk->reached = now;
	walk->halt_begin = ~0ULL;
	walk->halt_end = ~0ULL;
	for (i = 1; i < KVMPT_LOG_STEPS && thread->head - i >= thread->exit; i++)
		walk_back(reader, walk, kvmpt_step_at(thread, thread->head - i));
	return walk->exits == 1 && !walk->is_unusual && !walk->in_vmm;
}

/* Returns whether the quiet thread's exit, if it had one, can stay in the kernel. */
static KVMPT_SLOW_PATH int kvmpt_settle(struct kvmpt_reader *reader, struct kvmpt_thread *thread,
					struct kvmpt_record *entry)
{
	const struct kvmpt_step *exit = kvmpt_step_at(thread, thread->exit);
	struct kvmpt_walk *walk = walk_of(reader);
	struct kvmpt_bout bout;

	if (!walk || !kvmpt_may_be_quiet(thread, entry))
		return 0;
	if (thread->head == thread->exit)
		return 1;
	if (!kvmpt_begins_exit(exit) || !kvmpt_split(reader, thread, entry->time, walk))
		return 0;
	bout = kvmpt_bout_of(reader, thread, exit, entry->time, &walk->parts);
	bout.reason = walk->reason;
	if (bout.host + walk->parts.waiting > settings_of(reader)->shortest_storm)
		return 0;
	kvmpt_tally(reader, thread, &bout, &walk->parts);
	entry->flags |= KVMPT_F_TALLIED;
	return kvmpt_count(reader, thread, &bout, &walk->parts);
}

static __always_inline void kvmpt_enter(struct kvmpt_reader *reader, struct kvmpt_thread *thread,
					struct kvmpt_record *entry)
{
	struct kvmpt_step step = kvmpt_step_of(entry);
	int becomes_quiet = kvmpt_may_be_quiet(thread, entry);

	if (thread->limit && kvmpt_settle(reader, thread, entry)) {
		kvmpt_log_entry(thread, step);
		return;
	}
	if (thread->limit)
		kvmpt_send_log(reader, thread, entry, 0);
	if (!(entry->flags & KVMPT_F_TALLIED))
		kvmpt_end_run(reader, thread);
	if (becomes_quiet)
		entry->flags |= KVMPT_F_THEN_QUIET;
	thread->is_away = 0;
	/* Without this entry, only the next exit can tell the reader that the last one is over. */
	if (!send_record(reader, entry) || !becomes_quiet)
		return;
	kvmpt_log_entry(thread, step);
	thread->unsent = thread->head;
}

/* A wake-up can come before the sleep that it ends, which then takes no time. */
static __always_inline void kvmpt_log_wake(struct kvmpt_thread *thread)
{
	struct kvmpt_step step = *kvmpt_step_at(thread, thread->head - 1);

	if (step.type != KVMPT_SWITCH_OUT || (step.flags & KVMPT_F_PREEMPTED))
		return;
	if (thread->woken_at > step.time)
		step.time = thread->woken_at;
	step.type = KVMPT_WAKE;
	step.value = thread->waker;
	kvmpt_log(thread, step);
}

static __always_inline int kvmpt_is_of_page(struct kvmpt_step step)
{
	return step.type == KVMPT_PAGE_MISSING || step.type == KVMPT_PAGE_READY ||
	       (step.type == KVMPT_SWITCH_OUT && step.value == KVMPT_PAGE_WAIT);
}

/* Returns whether the log of a thread that has a counter slot took the step. */
static __always_inline int kvmpt_keep(struct kvmpt_reader *reader, struct kvmpt_thread *thread,
				      const struct kvmpt_record *record)
{
	struct kvmpt_step step = kvmpt_step_of(record);
	int is_last = step.type == KVMPT_LEFT || step.type == KVMPT_THREAD_END;
	int halts_in_vmm = step.type == KVMPT_TO_VMM && step.value == KVMPT_EXIT_HLT;

	if (step.type == KVMPT_WAKE) {
		thread->waker = step.value;
		thread->woken_at = step.time;
		return thread->limit != 0;
	}
	if (!thread->limit)
		return 0;
	if (step.type == KVMPT_SWITCH_IN)
		kvmpt_log_wake(thread);
	/* It does not become loud at a switch out, whose wake-up may have come already. */
	if (!is_last && !halts_in_vmm && !kvmpt_is_of_page(step) &&
	    (kvmpt_has_room(thread) || step.type == KVMPT_SWITCH_OUT)) {
		kvmpt_log(thread, step);
		return 1;
	}
	kvmpt_send_log(reader, thread, record, is_last || halts_in_vmm ? thread->exit - 1 : 0);
	return 0;
}

/* Whether the reader wants what this thread does on this CPU. */
static __always_inline int kvmpt_is_wanted(struct kvmpt_reader *reader, __u32 tid, __u32 cpu)
{
	return *kvmpt_mark_of(reader, tid) != KVMPT_IGNORED && !kvmpt_cpu_of(reader, cpu)->is_left_out;
}

/* Takes any record, with IRQs off if it is an entry. A wake-up may come from any context. */
static KVMPT_SLOW_PATH void kvmpt_take(struct kvmpt_reader *reader, struct kvmpt_record *record)
{
	__u16 *shared_mark = kvmpt_mark_of(reader, record->tid);
	__u32 mark = READ_ONCE(*shared_mark);
	struct kvmpt_thread *thread = kvmpt_thread_at(reader, mark);
	int has_slot = mark >= KVMPT_FIRST_THREAD;

	if (record->type == KVMPT_THREAD_END) {
		*shared_mark = KVMPT_UNKNOWN;
	} else if (record->type != KVMPT_WAKE &&
		   kvmpt_cpu_of(reader, record->value >> 32)->is_left_out) {
		if (thread->is_away || (!thread->limit && record->type != KVMPT_SWITCH_IN))
			return;
		record->type = KVMPT_LEFT;
		thread->is_away = has_slot;
	}
	if (mark == KVMPT_IGNORED || (record->type == KVMPT_WAKE && thread->is_away))
		return;
	if (mark == KVMPT_UNKNOWN && (record->type == KVMPT_ENTRY || record->type == KVMPT_EXIT))
		*shared_mark = KVMPT_HEARD;
	/*
	 * The recorder joins the exits of a wait for a page, and needs them all. Threads without a
	 * counter slot share this time, from any CPU, and the reader copies it into each new slot.
	 */
	if (kvmpt_is_of_page(kvmpt_step_of(record)))
		thread->loud_until = record->time + settings_of(reader)->page_patience;
	if (has_slot && record->type == KVMPT_ENTRY)
		kvmpt_enter(reader, thread, record);
	else if (!has_slot || !kvmpt_keep(reader, thread, record))
		send_record(reader, record);
}

/* Any context switch, with IRQs off. */
static __always_inline void kvmpt_note_switch(struct kvmpt_reader *reader, __u64 cpu,
					    struct kvmpt_switch event)
{
	const struct kvmpt_settings *settings = settings_of(reader);
	struct kvmpt_cpu *shared = kvmpt_cpu_of(reader, cpu);
	__u64 count = READ_ONCE(shared->switches);
	__u64 offset = kvmpt_switch_offset(settings, cpu, 0), index = count % KVMPT_SWITCHES;

	/* Or the compiler joins the two with an OR, whose bounds 6.1's verifier does not follow. */
	asm("" : "+r" (index));
	((struct kvmpt_switch *)((char *)area_of(reader) + offset))[index] = event;
	barrier();
	shared->switches = count + 1;
}

#endif
