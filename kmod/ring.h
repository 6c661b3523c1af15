/* SPDX-License-Identifier: GPL-2.0 */
/*
 * One ring of records per CPU, with one writer and one reader, and no lock between them. This is
 * the writer's side: call it on the ring's own CPU with IRQs off, and never from NMI.
 */
#ifndef KVMPT_RING_H
#define KVMPT_RING_H

#include <linux/percpu.h>
#include <kvmpt.h>

struct ring {
	/* Set by the reader, before it first raises @limit. */
	struct kvmpt_record *slots;
	u64 mask;

	/* Written by the writer. */
	u8 next_flags;
	u64 head;
	u64 dropped, dropped_exits;

	/* Written by the reader. @head may rise to @limit, which is 0 while there are no slots. */
	u64 limit ____cacheline_aligned;
	u64 tail, reported_drops;
};

DECLARE_PER_CPU_ALIGNED(struct ring, kvmpt_rings);

static inline bool ring_has_room(struct ring *ring, u64 new_head)
{
	/* The slots below @limit exist, and the reader has finished with them. */
	return new_head <= smp_load_acquire(&ring->limit);
}

static inline void *ring_slot(struct ring *ring, u64 position)
{
	return &ring->slots[position & ring->mask];
}

static inline void ring_publish(struct ring *ring, u64 new_head)
{
	ring->next_flags = 0;
	/* Pairs with the acquire in kvmpt_ring_peek(). */
	smp_store_release(&ring->head, new_head);
}

static inline void ring_drop(struct ring *ring, u8 type)
{
	ring->next_flags = KVMPT_F_AFTER_GAP;
	if (type == KVMPT_EXIT)
		WRITE_ONCE(ring->dropped_exits, ring->dropped_exits + 1);
	/* Last, so that a reader who sees this count has the exits in it too. */
	smp_store_release(&ring->dropped, ring->dropped + 1);
}

#endif
