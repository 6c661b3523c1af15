// SPDX-License-Identifier: GPL-2.0
/* The reader's side of the rings. */
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "internal.h"
#include "ring.h"

DEFINE_PER_CPU_ALIGNED(struct ring, kvmpt_rings);

/* Covers the CPUs that are present. Call it again to cover those added since. */
int kvmpt_rings_alloc(u32 slots)
{
	struct ring *ring;
	unsigned int cpu;

	for_each_present_cpu(cpu) {
		ring = per_cpu_ptr(&kvmpt_rings, cpu);
		if (ring->slots)
			continue;
		ring->slots = kvmalloc_node(array_size(slots, sizeof(*ring->slots)),
					    GFP_KERNEL_ACCOUNT | __GFP_NOWARN,
					    cpu_to_node(cpu));
		if (!ring->slots)
			return -ENOMEM;
		ring->mask = slots - 1;
		/* Pairs with the acquire in ring_has_room(). */
		smp_store_release(&ring->limit, slots);
	}
	return 0;
}

/* No writer may be running. */
void kvmpt_rings_free(void)
{
	unsigned int cpu;

	for_each_possible_cpu(cpu) {
		kvfree(per_cpu(kvmpt_rings, cpu).slots);
		memset(per_cpu_ptr(&kvmpt_rings, cpu), 0, sizeof(struct ring));
	}
}

void kvmpt_ring_peek(unsigned int cpu, struct kvmpt_ring_view *view)
{
	struct ring *ring = per_cpu_ptr(&kvmpt_rings, cpu);

	view->tail = ring->tail;
	/* Pairs with the release in ring_publish(). */
	view->head = smp_load_acquire(&ring->head);
	/* Pairs with the release in ring_drop(). */
	view->dropped = smp_load_acquire(&ring->dropped);
	view->dropped_exits = READ_ONCE(ring->dropped_exits);
	view->new_drops = view->dropped != ring->reported_drops;
}

/* Moves the oldest @count records of @view to @to, and notes its drops as reported. */
void kvmpt_ring_take(unsigned int cpu, const struct kvmpt_ring_view *view, void *to, u32 count)
{
	struct ring *ring = per_cpu_ptr(&kvmpt_rings, cpu);
	u32 start, first;

	ring->reported_drops = view->dropped;
	if (!count)
		return;
	start = view->tail & ring->mask;
	first = min_t(u32, count, ring->mask + 1 - start);
	memcpy(to, ring->slots + start, first * sizeof(*ring->slots));
	memcpy(to + first * sizeof(*ring->slots), ring->slots,
	       (count - first) * sizeof(*ring->slots));
	ring->tail += count;
	/* Hands the slots back to ring_has_room(). */
	smp_store_release(&ring->limit, ring->limit + count);
}
