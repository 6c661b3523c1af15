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
	/* Set by the reader, @slots first. A ring with no capacity counts all as dropped. */
	struct kvmpt_record *slots;
	u32 capacity;

	/* Written by the writer. */
	u8 next_flags;
	u64 head;
	u64 dropped, dropped_exits;

	/* Written by the reader. */
	u64 tail ____cacheline_aligned;
	u64 reported_drops;
};

DECLARE_PER_CPU_ALIGNED(struct ring, kvmpt_rings);

static inline bool ring_has_room(struct ring *ring, u32 count)
{
	/* Makes @slots visible. */
	u32 capacity = smp_load_acquire(&ring->capacity);

	/* The reader has finished with the slots before @tail. */
	return ring->head + count - smp_load_acquire(&ring->tail) <= capacity;
}

static inline void *ring_slot(struct ring *ring, u32 ahead)
{
	return &ring->slots[(ring->head + ahead) & (ring->capacity - 1)];
}

static inline void ring_publish(struct ring *ring, u32 count)
{
	ring->next_flags = 0;
	/* Pairs with the acquire in kvmpt_ring_peek(). */
	smp_store_release(&ring->head, ring->head + count);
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
