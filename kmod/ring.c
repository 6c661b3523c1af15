// SPDX-License-Identifier: GPL-2.0
/* The writing of a record that takes no short cut. */
#include "ring.h"

static void drop(struct ring *ring, const struct kvmpt_record *record)
{
	struct kvmpt_cpu *shared = ring->shared;

	if (record->flags & KVMPT_F_COUNTED)
		return;
	ring->has_dropped = true;
	if (record->type == KVMPT_EXIT)
		WRITE_ONCE(shared->dropped_exits, shared->dropped_exits + 1);
	/* Last, so that a reader who sees this count has the exits in it too. */
	smp_store_release(&shared->dropped, shared->dropped + 1);
}

bool kvmpt_ring_write(struct kvmpt_reader *reader, const struct kvmpt_record *record,
		      const struct kvmpt_detail *details, u32 count)
{
	struct ring *ring = this_cpu_ptr(reader->rings);
	struct kvmpt_record *slot;
	u64 head = READ_ONCE(ring->shared->head) + ring->unpublished;
	u32 i;

	BUILD_BUG_ON(sizeof(*details) != sizeof(*record));
	/* Pairs with the release in kvmpt_reader_cover_cpus(). */
	if (!smp_load_acquire(&ring->slots) || ring_room(ring, head) <= count) {
		drop(ring, record);
		return false;
	}
	for (i = 0; i < count; i++)
		memcpy(ring_slot(reader, ring, head++), &details[i], sizeof(*details));
	slot = ring_slot(reader, ring, head);
	*slot = *record;
	if (ring->has_dropped)
		slot->flags = record->flags | KVMPT_F_AFTER_GAP;
	ring->has_dropped = false;
	ring->unpublished += count + 1;
	if (!ring->is_held)
		ring_publish(ring);
	return true;
}
