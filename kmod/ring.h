/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A reader's ring of records on each CPU, with one writer and no lock. Write on the ring's own CPU
 * with IRQs off, and never from NMI.
 */
#ifndef KVMPT_RING_H
#define KVMPT_RING_H

#include "reader.h"

struct kvm_vcpu;
struct vmcb;

/* How far the usual steps of an exit have come. */
enum kvmpt_stage { KVMPT_CLOSED, KVMPT_IN_GUEST, KVMPT_IN_KVM, KVMPT_IN_VMM, KVMPT_BACK_IN_KVM };

/*
 * What lets short_cuts.h make the running thread's next records with few instructions. An entry that
 * took no short cut fills it in, and the next such record or context switch closes it.
 */
struct short_cut {
	/* For a reader that counts: the thread's slot, and where its present exit is in the log. */
	struct kvmpt_thread *thread;
	struct kvmpt_step *exit;
	enum kvmpt_stage stage;
	/* For any other, free slots of the ring, and the last two words of the thread's records. */
	struct kvmpt_record *next, *end;
	u64 pid_and_tid, vm_and_vcpu;
	/* These are only compared. */
	struct kvm_vcpu *vcpu;
	struct vmcb *vmcb;
};

/* Used by its own CPU, unless a comment says else. */
struct ring {
	struct short_cut cut;
	struct kvmpt_reader *reader;
	struct kvmpt_cpu *shared;
	/* Set once, by reader.c. While there are no slots, all records are dropped. */
	struct kvmpt_record *slots;
	bool has_dropped, is_held;
	u32 unpublished;
	/* Used only by a subscriber's dumps, on any CPU, in process context. */
	u64 reported_drops;
};

/*
 * The rings of the only reader, or else some whose short cuts are closed. It changes as the list
 * of readers does.
 */
extern struct ring __percpu *kvmpt_lone_rings;

static inline size_t ring_size(const struct kvmpt_reader *reader)
{
	return PAGE_ALIGN(reader->settings.ring_slots * sizeof(struct kvmpt_record));
}

static inline void *ring_slot(struct kvmpt_reader *reader, struct ring *ring, u64 position)
{
	return &ring->slots[position & (reader->settings.ring_slots - 1)];
}

/* The reader can make up both ends, and then spoils only its own records. */
static inline u64 ring_room(struct ring *ring, u64 head)
{
	/* The reader has finished with the slots below its tail. */
	u64 used = head - smp_load_acquire(&ring->shared->tail);

	return ring->reader->settings.ring_slots - min_t(u64, used, ring->reader->settings.ring_slots);
}

static inline void ring_close_short_cut(struct ring *ring)
{
	ring->cut.stage = KVMPT_CLOSED;
	ring->cut.end = NULL;
}

static inline void ring_publish(struct ring *ring)
{
	/* Pairs with the reader's acquire. */
	smp_store_release(&ring->shared->head, ring->shared->head + ring->unpublished);
	ring->unpublished = 0;
	ring->is_held = false;
}

/* Writes a record and the @count details before it, or drops them all and returns false. */
bool kvmpt_ring_write(struct kvmpt_reader *reader, const struct kvmpt_record *record,
		      const struct kvmpt_detail *details, u32 count);

#endif
